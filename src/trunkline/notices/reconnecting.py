"""Mail whoever can repair a connection that needs reconnecting."""

from trunkline import mail, settings
from trunkline.connections import AccountState, Connection, connections
from trunkline.connections.connections import DEFAULT_LABEL, connect_path
from trunkline.connectors import Connector, connectors
from trunkline.identity import Person, accounts
from trunkline.store import Tx


def notify(tx: Tx, connection_id: str) -> None:
    """Queue the mail, unless the account has been reconnected or disconnected meanwhile."""
    for broken in connections.where(tx, id=connection_id, state=AccountState.NEEDS_RECONNECTING):
        connector = connectors.get(tx, broken.connector_id)
        for person in _responsible(tx, connector, broken):
            if person.active and person.can_sign_in and connector.granted_to(person):
                subject = f"{connector.name} needs reconnecting"
                mail.queue(tx, person.email, subject, _text(tx, connector, broken, person))


def _responsible(tx: Tx, connector: Connector, connection: Connection) -> list[Person]:
    """Return the account's person or, for the sign-in that everyone shares, the admins."""
    if person_id := connection.person_id or connector.owner_id:
        return [accounts.get(tx, person_id)]
    return accounts.where(tx, accounts.ADMINS)


def _text(tx: Tx, connector: Connector, connection: Connection, person: Person) -> str:
    if connection.person_id is None:
        account = "the sign-in that everyone shares"
    elif connection.name == DEFAULT_LABEL:
        account = "your sign-in"
    else:
        account = f"the sign-in of your account {connection.name}"
    link = settings.read(tx).public_url + connect_path(connector.id, person.id, connection.id)
    return (
        f"{connector.name} no longer accepts {account}. Assistants and tasks cannot use it until "
        f"you reconnect:\n\n{link}"
    )
