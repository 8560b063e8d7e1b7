"""The reference of the REST API."""
