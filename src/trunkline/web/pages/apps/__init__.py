"""Admin › Apps."""
