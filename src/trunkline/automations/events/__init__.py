"""Inbound events: a secret URL for each source, and what is posted to it."""
