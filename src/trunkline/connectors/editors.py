"""Who may add or edit which connector, and whose a new one is."""

import secrets

from trunkline.connectors import drafts
from trunkline.connectors.connector import Connector
from trunkline.connectors.drafts import Draft
from trunkline.errors import Forbidden, NotFound
from trunkline.identity import Person
from trunkline.settings import Settings


def start(draft: Draft, by: Person | None) -> Connector:
    if by is None or by.is_admin:
        return drafts.start(draft, draft.connector_id(), None)
    if draft.catalog:
        raise Forbidden("Only an admin can add a connector from the catalog.")
    # The suffix keeps a member from taking, or probing for, an id that an admin would use.
    own_id = f"{draft.connector_id()[:33].rstrip('_')}-{secrets.token_hex(3)}"
    return drafts.start(draft, own_id, by.id)


def check_allowed(
    before: Connector | None, after: Connector, by: Person | None, system: Settings
) -> None:
    if by and not after.managed_by(by):
        raise NotFound(f"There is no connector called {after.id}.")
    was_cleared = before and not before.open_web and before.origin == after.origin
    if by and after.owner_id and not (after.open_web or was_cleared):
        raise Forbidden("Only an admin can clear the open web mark.", field="open_web")
    for_everyone = after.auth.uses_connections and not after.auth.per_person
    if after.owner_id and (after.auth.client_of or for_everyone):
        raise Forbidden(
            "A personal connector signs in as its owner, with its own client.", field="auth"
        )
    if not drafts.is_custom(after) or (before and before.origin == after.origin):
        return
    if system.custom_connectors == "off":
        raise Forbidden("Custom connectors are off (custom_connectors). Choose from the catalog.")
    if after.owner_id and system.custom_connectors != "everyone":
        raise Forbidden("Only admins can add a custom connector here.")
