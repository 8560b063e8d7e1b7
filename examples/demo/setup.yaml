# `python -m examples.demo` fills in the three addresses.
settings:
  public_url: "http://${DEMO_TRUNKLINE}"
  internal_hosts: ["${DEMO_MAIL}", "${DEMO_TICKETS}"]

people:
  - {email: ana@example.com, role: admin}
  - {email: ben@example.com}

connectors:
  - id: mail
    name: Mail
    url: "http://${DEMO_MAIL}/mcp"
    auth: {kind: oauth}
    access: {everyone: true}
    tools:
      create_draft: {enabled: true}

  - id: tickets
    name: Tickets
    url: "http://${DEMO_TICKETS}/mcp"
    auth: {kind: oauth}
    access: {everyone: true}
    tools:
      create_ticket: {enabled: true}
