"""Trunkline as an OAuth 2.1 server, so that an MCP client needs only the address of `/mcp`.

client ──▶ metadata ──▶ registration, or its own metadata document
       ──▶ /authorize: the person signs in and allows it ──▶ code
       ──▶ /oauth/token: code or refresh token ──▶ an access token like any other
"""
