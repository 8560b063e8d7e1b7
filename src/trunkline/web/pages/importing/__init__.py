"""Admin › Connectors › Import: another product's MCP servers, previewed and copied in."""
