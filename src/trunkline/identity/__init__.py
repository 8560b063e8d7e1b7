"""Accounts, groups, workspaces and tokens."""

from trunkline.identity.accounts import Person, Role
from trunkline.identity.tokens import Caller

__all__ = ["Caller", "Person", "Role"]
