# `python -m examples.demo` fills in the four addresses.
settings:
  public_url: "http://${DEMO_TRUNKLINE}"
  internal_hosts: ["${DEMO_MAIL}", "${DEMO_TICKETS}"]
  company_domains: [example.com]
  suggested_questions:
    - List my tickets
    - Reply to my colleague
    - Do what my newest mail says
    - File an outage ticket

# A real model goes here, or under Admin › Assistant › Model.
model: {api: compatible, name: Scripted sample assistant, address: "http://${DEMO_HOST}/v1"}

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
      send_mail: {enabled: true}
    rules:
      - name: Mail stays in the company
        tools: [send_mail]
        unless: [{arguments: [to], domain: [example.com]}]
        then: refuse

  - id: tickets
    name: Tickets
    url: "http://${DEMO_TICKETS}/mcp"
    auth: {kind: oauth}
    access: {everyone: true}
    tools:
      create_ticket: {enabled: true}
