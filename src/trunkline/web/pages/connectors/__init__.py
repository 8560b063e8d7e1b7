"""Admin › Connectors, and the same pages for a member's own connectors."""
