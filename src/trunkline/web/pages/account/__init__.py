"""A person's own name, password and sessions."""
