"""Admin > Webhooks."""
