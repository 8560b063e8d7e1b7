"""`%%prompt` cells for Jupyter."""
