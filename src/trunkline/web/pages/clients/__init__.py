"""Settings › MCP clients: the address to paste, tokens, and the apps that signed in."""
