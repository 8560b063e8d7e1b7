"""Settings › Connections: a person's accounts, and their own choices for each connector."""
