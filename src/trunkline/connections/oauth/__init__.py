"""Signing in to providers, staying signed in, and telling them when a connection ends."""
