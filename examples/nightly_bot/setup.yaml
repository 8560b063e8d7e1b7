service_accounts:
  - {id: triage-bot, owner: ana@example.com}

connectors:
  - id: tickets
    url: ${TICKETS_URL}
    auth: {kind: oauth, shared: true}
    access: {service_accounts: [triage-bot]}
    tools: {add_comment: true, create_ticket: true}
    rules:
      - name: The bot may post reminders
        tools: [add_comment]
        for: [triage-bot]
        when: [{arguments: [text], matches: "Reminder: .*"}]
        then: allow
