"""Accounts, groups, workspaces and tokens."""

from trunkline.identity.accounts import Person, Role
from trunkline.identity.callers import Caller

__all__ = ["Caller", "Person", "Role"]
