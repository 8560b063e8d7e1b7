"""Connectors: their definitions, the catalog, tool review, grants and each person's choices."""

from trunkline.connectors.auth import Auth, AuthKind, Credential
from trunkline.connectors.connectors import Connector
from trunkline.connectors.drafts import Draft
from trunkline.connectors.tools import Tool

__all__ = ["Auth", "AuthKind", "Connector", "Credential", "Draft", "Tool"]
