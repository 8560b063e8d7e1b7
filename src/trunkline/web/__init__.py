"""The web pages. Each folder under `pages` holds its routes beside their templates."""

from trunkline.web.application import create
from trunkline.web.page import Page
from trunkline.web.routing import admin_router, member_router, public_router

__all__ = ["Page", "admin_router", "create", "member_router", "public_router"]
