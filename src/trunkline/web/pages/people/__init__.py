"""People, groups and workspaces, for admins."""
