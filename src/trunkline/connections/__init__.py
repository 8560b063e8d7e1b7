"""Credentials: getting them, keeping them alive, and reading a server's tools with them."""

from trunkline.connections.credentials import Credentials, NeedsReconnecting
from trunkline.connections.linking import Linker
from trunkline.connections.registry import Connection, State
from trunkline.connections.setup import Plan, Setup

__all__ = ["Connection", "Credentials", "Linker", "NeedsReconnecting", "Plan", "Setup", "State"]
