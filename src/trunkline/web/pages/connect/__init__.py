"""Connecting an account: the link, the way to the provider, and the way back."""
