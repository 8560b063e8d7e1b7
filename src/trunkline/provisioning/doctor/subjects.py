"""What is examined: an address, a saved connector, or a catalog entry."""

from typing import NamedTuple

from trunkline.connections import Connection, registry
from trunkline.connections.oauth import clients
from trunkline.connections.oauth.records import Client
from trunkline.connectors import Auth, AuthKind, Connector, Credential, Draft, catalog, drafts
from trunkline.connectors import registry as connectors
from trunkline.core import Core
from trunkline.errors import NotFound, Problem
from trunkline.identity import Person, accounts
from trunkline.store import Tx


class Subject(NamedTuple):
    connector: Connector
    is_saved: bool = False
    client: Client | None = None
    person: Person | None = None
    connection: Connection | None = None
    credential: Credential | None = None


def of_entry(entry_id: str) -> Subject:
    # `start` gives it the entry's own kind of auth, and only wants to see that some was named.
    draft = Draft(catalog=entry_id, auth=Auth(kind=AuthKind.NONE))
    return Subject(drafts.start(draft, entry_id.lower(), None))


async def subject_named(core: Core, name: str, email: str | None, label: str | None) -> Subject:
    if label and not email:
        raise Problem("Say whose account that is, with --as EMAIL.")
    if set(name) & set(":/."):  # no id has one of these
        if email:
            raise Problem(
                "--as needs a connector's id: a credential never goes to another address."
            )
        draft = Draft(url=name)
        return Subject(drafts.revise(drafts.start(draft, "doctor", None), draft))
    saved = await core.db.read(_saved, name.strip().lower(), email, label)
    if saved.connection:
        return saved._replace(credential=saved.connection.open(core.vault, Credential))
    return saved._replace(credential=core.credentials.open_shared(saved.connector))


def _saved(tx: Tx, connector_id: str, email: str | None, label: str | None) -> Subject:
    if (connector := connectors.find(tx, connector_id)) is None:
        hint = (
            f"`trunkline catalog check {connector_id}` tries the catalog's entry."
            if catalog.find(connector_id)
            else "Give an id from `trunkline connectors list`, or a server's address."
        )
        raise NotFound(f"There is no connector called {connector_id[:64]}. {hint}")
    if not connector.url:
        raise Problem(f"{connector.name} has no address yet. Enter one in its settings.")
    person = accounts.by_email(tx, email) if email else None
    holder_id = person.id if person and connector.auth.per_person else None
    held = registry.of_person(tx, holder_id).get(connector.id, [])
    connection = registry.labelled(held, label) if label else next(iter(held), None)
    if held and connection is None:
        raise NotFound(f"Choose one of these accounts: {', '.join(c.label for c in held)}.")
    return Subject(connector, True, clients.of(tx, connector), person, connection)
