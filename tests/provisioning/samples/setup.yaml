settings:
  internal_hosts: ["${DESK}"]
  custom_connectors: admins
  longest_answer: 50000
people:
  - {email: ana@example.com, role: admin}
  - email: ben@example.com
    name: Ben Müller
    groups: [support]
    workspaces: {sales: viewer}
connectors:
  - id: desk
    name: Desk
    url: "http://${DESK}/mcp"
    auth: {kind: shared, bearer: "${DESK_KEY}"}
    access: {groups: [support], people: [ana@example.com]}
    tools:
      write: {enabled: true}
  - id: own
    url: "http://${DESK}/mcp"
    auth: {kind: token}
    access: {workspaces: [sales]}
    tools:
      write: on
