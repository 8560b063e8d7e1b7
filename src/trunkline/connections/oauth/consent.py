"""Which scopes a connection has been asked for, and which it would be asked for now."""

from trunkline.connections import registry
from trunkline.connections.oauth.profile import profile_of
from trunkline.connections.registry import Connection
from trunkline.connections.tables import connections
from trunkline.connectors import AuthKind, Connector
from trunkline.store import Tx

LONGEST_DEMANDS = 2000  # characters: they all go into the address of the consent page


def scopes(connector: Connector) -> tuple[str, ...] | None:
    """What a new connection is asked for. None leaves that to the server."""
    return profile_of(connector).scopes


def is_outdated(connector: Connector, connection: Connection) -> bool:
    """Whether connecting again would ask for more than this connection was asked for."""
    if connector.auth.kind is not AuthKind.OAUTH:
        return False
    return not {*(scopes(connector) or ()), *connection.demanded} <= set(connection.scopes)


def widened(asked: tuple[str, ...], demand: str) -> tuple[str, ...] | None:
    """Old scopes plus new ones, or None where asking again could not help."""
    wider = tuple(dict.fromkeys((*asked, *demand.split())))
    added = " ".join(wider[len(set(asked)) :])
    return wider if added and added.isprintable() and len(added) <= LONGEST_DEMANDS else None


def note_demand(tx: Tx, connection: Connection, wider: tuple[str, ...]) -> None:
    """The connection stays as it is, for the calls that need no more than it has."""
    for now in registry.where(tx, connections.c.id == connection.id, locked=True):
        demanded = widened(now.demanded, " ".join(wider))
        if demanded and len(" ".join(demanded)) <= 2 * LONGEST_DEMANDS:
            registry.update(tx, now, demanded=demanded)
