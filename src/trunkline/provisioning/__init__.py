"""Applying and exporting a whole setup, and importing the servers of another product's."""
