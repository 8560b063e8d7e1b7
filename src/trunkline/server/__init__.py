"""The composition root: `node` wires every part together, and `serving` serves the result."""
