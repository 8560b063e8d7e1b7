"""The log of admin changes."""
