"""Outgoing webhooks: signed, retried and logged."""
