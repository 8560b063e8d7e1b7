"""Signing in and out, and the links that let someone in for the first time."""
