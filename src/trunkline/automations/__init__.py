"""Work that nobody watches: tasks, the inbound events that trigger them, and outgoing webhooks."""
