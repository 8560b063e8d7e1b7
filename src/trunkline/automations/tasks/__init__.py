"""Tasks: a prompt that runs as its owner, on a schedule or on an event, and only reads."""
