"""Changing the label by which a person and their assistant tell accounts apart."""

from trunkline.connections import registry
from trunkline.connectors import registry as connectors
from trunkline.errors import NotFound, Problem
from trunkline.people.names import clean_name
from trunkline.store import Tx


def rename(tx: Tx, person_id: str, connector_id: str, connection_id: str, label: str) -> None:
    label = clean_name(label, field="label")
    connectors.lock(tx, connector_id)
    held = {each.id: each for each in registry.of_person(tx, person_id).get(connector_id, [])}
    if (connection := held.pop(connection_id, None)) is None:
        raise NotFound("There is no such connection.")
    if any(other.label.casefold() == label.casefold() for other in held.values()):
        raise Problem(f"Another of your accounts is labelled {label}.", field="label")
    registry.update(tx, connection, label=label)
