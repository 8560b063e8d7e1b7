"""Whether someone may connect an account now, and whose it will be, under which label."""

from collections.abc import Sequence
from typing import NamedTuple

from trunkline import settings
from trunkline.connections import registry
from trunkline.connections.registry import DEFAULT_LABEL, Connection
from trunkline.connectors import Connector
from trunkline.connectors import registry as connectors
from trunkline.errors import Forbidden, NotFound, Problem
from trunkline.identity import accounts
from trunkline.store import Tx

MOST_ACCOUNTS = 20


class Slot(NamedTuple):
    connector: Connector
    holder_id: str | None  # None for the sign-in that everyone shares
    label: str = DEFAULT_LABEL
    demanded: tuple[str, ...] = ()  # the scopes that the server has asked this account for
    replaces: Connection | None = None


def slot_for(
    tx: Tx, person_id: str, connector_id: str, label: str = "", connection_id: str | None = None
) -> Slot:
    """With no label or connection named, someone who has one account means that one."""
    connector = connectable(tx, person_id, connector_id)
    holder_id = person_id if connector.auth.per_person else None
    held = registry.of_person(tx, holder_id).get(connector.id, [])
    if label:
        label = registry.clean_label(label)
    else:
        named = [connection for connection in held if connection.id == connection_id]
        if connection_id and not named and len(held) > 1:
            raise Problem(
                "That account has since been connected again, or disconnected. Settings › "
                "Connections shows how your accounts stand."
            )
        meant = named or held
        label = meant[0].label if len(meant) == 1 else DEFAULT_LABEL
    replaced = replaced_by(held, label)
    return Slot(connector, holder_id, label, replaced.demanded if replaced else (), replaced)


def connectable(tx: Tx, person_id: str, connector_id: str) -> Connector:
    connector, person = connectors.find(tx, connector_id), accounts.get(tx, person_id)
    if connector is None or not connector.granted_to(person):
        raise NotFound("There is no such connector, or you do not have access to it.")
    if not (connector.enabled and settings.read(tx).connectors_enabled):
        raise Problem(f"{connector.name} is off. An admin can turn it on.")
    if not connector.auth.uses_connections:
        raise Problem(f"{connector.name} needs no sign-in. It is ready to use.")
    if not (connector.auth.per_person or connector.managed_by(person)):
        raise Forbidden(f"An admin signs in to {connector.name} for everyone.")
    return connector


def replaced_by(held: Sequence[Connection], label: str) -> Connection | None:
    """The account that a new one with this label replaces. Refuses one account too many."""
    same = registry.labelled(held, label)
    if same is None and len(held) >= MOST_ACCOUNTS:
        raise Problem(f"You can connect up to {MOST_ACCOUNTS} accounts. Disconnect one first.")
    return same
