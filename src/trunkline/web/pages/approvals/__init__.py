"""Calls and questions that wait for a person: the card, its page, and the inbox."""
