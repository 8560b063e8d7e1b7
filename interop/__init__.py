"""Runs real MCP clients and servers against Trunkline. Start it with `make interop`."""
