"""Admin › Model."""
