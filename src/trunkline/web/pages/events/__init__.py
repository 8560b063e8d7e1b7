"""Inbound event URLs: a connector's, and a person's own."""
