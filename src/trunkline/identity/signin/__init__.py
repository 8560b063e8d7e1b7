"""Signing in to Trunkline's pages: passwords, OpenID Connect, one-time links and sessions."""

from trunkline.identity.signin.first_admin import first_admin_link
from trunkline.identity.signin.retention import delete_expired

__all__ = ["delete_expired", "first_admin_link"]
