"""What happens with nobody at the screen: inbound events, outgoing webhooks and tasks."""
