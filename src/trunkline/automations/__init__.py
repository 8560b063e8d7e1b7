"""Unattended work: tasks, the inbound events that trigger them, and outgoing webhooks."""
