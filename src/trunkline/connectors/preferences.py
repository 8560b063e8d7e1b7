"""Store each person's own choices for a connector: on or off, trust, and tools switched off."""

from collections.abc import Awaitable

import msgspec
from msgspec import Struct

from trunkline.connectors.tables import preferences
from trunkline.errors import Problem
from trunkline.identity import accounts
from trunkline.policy import Trust
from trunkline.store import Cache, Tx, as_struct, matching


class Preference(Struct, frozen=True, kw_only=True):
    enabled: bool = True
    reads: Trust = Trust.TRUSTED
    changes: Trust = Trust.ASK
    tools_off: frozenset[str] = frozenset()


DEFAULT = Preference()


def cached(cache: Cache, person_id: str) -> Awaitable[dict[str, Preference]]:
    return cache.get(accounts.scope(person_id), of_person, person_id)


def of_person(tx: Tx, person_id: str) -> dict[str, Preference]:
    rows = matching(tx, preferences, person_id=person_id)
    return {row.connector_id: as_struct(row, Preference) for row in rows}


def update(
    tx: Tx,
    person_id: str,
    connector_id: str,
    *,
    enabled: bool | None = None,
    reads: Trust | None = None,
    changes: Trust | None = None,
    tools: dict[str, bool] | None = None,
) -> Preference:
    """Set the choices that are given. `tools` switches tools on or off, by the server's names."""
    if reads is Trust.OFF:
        raise Problem("Reads are Trusted or Ask. To stop them, switch it off.", field="reads")
    tx.lock(accounts.scope(person_id))
    before = of_person(tx, person_id).get(connector_id, DEFAULT)
    switches = dict.fromkeys(before.tools_off, False) | (tools or {})
    after = Preference(
        enabled=before.enabled if enabled is None else enabled,
        reads=reads or before.reads,
        changes=changes or before.changes,
        tools_off=frozenset(name for name, on in switches.items() if not on),
    )
    values = msgspec.structs.asdict(after)
    tx.upsert(preferences, person_id=person_id, connector_id=connector_id, **values)
    tx.touch(accounts.scope(person_id))
    return after


def forget(tx: Tx, connector_id: str) -> None:
    """Delete everyone's choices, so that trust does not pass to the next connector with this id."""
    removed = preferences.delete().filter_by(connector_id=connector_id)
    tx.touch(*map(accounts.scope, tx.scalars(removed.returning(preferences.c.person_id))))


def withdraw_trust(tx: Tx, connector_id: str) -> None:
    """Set trusted changes back to Ask, for a connector that has moved to another server."""
    trusting = preferences.update().filter_by(connector_id=connector_id, changes=Trust.TRUSTED)
    asking = trusting.values(changes=Trust.ASK).returning(preferences.c.person_id)
    tx.touch(*map(accounts.scope, tx.scalars(asking)))
