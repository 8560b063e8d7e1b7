"""Accounts, groups, workspaces and tokens."""

from trunkline.people.accounts import Person, Role
from trunkline.people.callers import Caller

__all__ = ["Caller", "Person", "Role"]
