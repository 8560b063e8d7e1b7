"""The servers behind connectors."""
