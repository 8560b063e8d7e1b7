"""Where a person allows an MCP client to act for them."""
