"""A person's tasks and their runs."""
