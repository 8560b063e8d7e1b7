"""Trunkline: a self-hosted connector layer for AI assistants."""
