"""The activity log: everyone's for admins, one connector's, and a person's own."""
