"""Wires everything together, once, and serves it."""
