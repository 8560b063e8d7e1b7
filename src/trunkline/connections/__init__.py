"""Obtain, refresh and revoke people's credentials, and discover a server's tools with them."""

from trunkline.connections.connections import AccountState, Connection, NeedsReconnecting
from trunkline.connections.credentials import Credentials
from trunkline.connections.linking import Linker
from trunkline.connections.oauth.errors import CannotRegister
from trunkline.connections.setup import Plan, Setup
from trunkline.connections.sign_in import Pending, SignIn, SignInFailed, Start

__all__ = [
    "AccountState",
    "CannotRegister",
    "Connection",
    "Credentials",
    "Linker",
    "NeedsReconnecting",
    "Pending",
    "Plan",
    "Setup",
    "SignIn",
    "SignInFailed",
    "Start",
]
