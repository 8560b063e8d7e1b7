"""Sample mail and ticket services, for trying Trunkline with no account anywhere."""
