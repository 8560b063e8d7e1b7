"""Runs the official MCP conformance suite against Trunkline, in each of its three roles."""
