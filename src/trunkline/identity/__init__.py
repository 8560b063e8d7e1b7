"""People, groups and workspaces, how they sign in, and the tokens and API keys that they hold."""

from trunkline.identity.accounts import Person, PrincipalKind, Role
from trunkline.identity.tokens import Caller

__all__ = ["Caller", "Person", "PrincipalKind", "Role"]
