"""Let one approval cover later calls to the same tool: for a chat, or for an hour.

An allowance is valid only under the conditions in which the person gave it. Its `stamp` is a digest
of their access and the tool's settings, and a transaction that changes either deletes the
allowance.
"""

from collections.abc import Collection
from functools import cache

from msgspec import Struct
from sqlalchemy import bindparam, select

from trunkline import settings
from trunkline.calls.call import TOOLS_CALL, Action
from trunkline.calls.tables import allowances
from trunkline.clock import DAY, HOUR
from trunkline.connectors import connectors, preferences, tools
from trunkline.errors import NotFound
from trunkline.identity import accounts
from trunkline.policy import Reason
from trunkline.policy.addresses import MOST_ADDRESSES
from trunkline.store import Tx, as_struct, matching, new_id

SCOPE = "contexts:"  # with a person's id, the cache scope of their conversations and clients
CLIENT_SECONDS, CHAT_SECONDS = HOUR, DAY

_IN_FORCE = select(allowances).where(allowances.c.expires_at > bindparam("now"))
_SOONEST_FIRST = _IN_FORCE.order_by("expires_at", "id")
_STAMPS = _IN_FORCE.with_only_columns(
    *allowances.c["id", "person_id", "connector_id", "tool", "stamp"]
)
_SOME_STAMPS = _STAMPS.where(
    allowances.c.person_id.in_(bindparam("people"))
    | allowances.c.connector_id.in_(bindparam("changed"))
)


class Terms(Struct, frozen=True, kw_only=True):
    """The facts about an approved call that a later call must stay within to be covered."""

    source: str  # the account
    connection_id: str | None
    tool_hash: str
    # The context's taint sources, plus the call's own account, which the call also reads from.
    private_sources: frozenset[str]
    outside_addresses: frozenset[str]

    def cover(self, call: "Terms") -> bool:
        return (
            (call.source, call.tool_hash) == (self.source, self.tool_hash)
            and call.private_sources <= self.private_sources
            and call.outside_addresses <= self.outside_addresses
        )


class Allowance(Struct, frozen=True, kw_only=True):
    id: str
    context: str
    client_name: str
    connector_id: str
    tool: str
    title: str
    expires_at: float
    terms: Terms


def terms_of(action: Action, private_sources: Collection[str]) -> Terms | None:
    """Return the terms of a call that needs approval, or None if no allowance may cover it."""
    rules = action.tool.rules
    may_hide_addresses = len(action.facts.outside_addresses) >= MOST_ADDRESSES
    always_asks = rules.locked or rules.ask_every_time or action.decision.reason is Reason.RULE
    always_asks = always_asks or action.policy_input.is_service_account
    if always_asks or may_hide_addresses or action.method != TOOLS_CALL:
        return None
    return Terms(
        source=action.source,
        connection_id=action.connection.id if action.connection else None,
        tool_hash=action.tool.hash,
        private_sources=frozenset((*private_sources, action.source)),
        outside_addresses=frozenset(action.facts.outside_addresses),
    )


def add(tx: Tx, person_id: str, terms: Terms, seconds: float, **shown: str) -> None:
    """Store an allowance. `shown` has its context, client name, connector id, tool and title."""
    row_id, stamp = new_id(), _Stamps(tx).of(person_id, shown["connector_id"], shown["tool"])
    row = {
        "id": row_id,
        "person_id": person_id,
        "connection_id": terms.connection_id,
        "stamp": stamp,
        "terms": tx.vault.seal(allowances.c.terms, row_id, terms),
        "expires_at": tx.now + seconds,
    }
    tx.insert(allowances, [row | shown])
    tx.touch(SCOPE + person_id)


def of_person(tx: Tx, /, person_id: str, **equal: str) -> list[Allowance]:
    """List a person's allowances that have not expired, those that end soonest first."""
    rows = matching(tx, _SOONEST_FIRST, person_id=person_id, **equal).all()
    return [
        as_struct(row, Allowance, terms=tx.vault.open(allowances.c.terms, row.id, row.terms, dict))
        for row in rows
    ]


def end(tx: Tx, person_id: str, allowance_id: str) -> None:
    if not (allowance_id.isprintable() and _delete(tx, person_id=person_id, id=allowance_id)):
        raise NotFound("You have no such allowance. It may have ended already.")


def end_all(tx: Tx, person_id: str, context: str | None = None) -> None:
    """End the allowances of one conversation or client, or all of a person's."""
    _end_for_people(tx, [person_id], context)


def _end_for_people(tx: Tx, person_ids: Collection[str], context: str | None) -> None:
    theirs = allowances.delete().where(tx.among(allowances.c.person_id, person_ids))
    theirs = theirs.filter_by(**({} if context is None else {"context": context}))
    tx.touch(*(SCOPE + each for each in tx.scalars(theirs.returning(allowances.c.person_id))))


def delete_expired(tx: Tx) -> None:
    tx.execute(allowances.delete().where(allowances.c.expires_at <= tx.now))


def end_outdated(tx: Tx, scopes: Collection[str]) -> None:
    """End each allowance whose person's access, or whose tool, this transaction has changed."""
    people, changed = (
        [scope.removeprefix(kind) for scope in scopes if scope.startswith(kind)]
        for kind in (accounts.scope(""), tools.scope(""))
    )
    everyones = connectors.SCOPE in scopes or settings.SCOPE in scopes or len(people) > 500
    if not (everyones or people or changed):
        return
    query = _STAMPS if everyones else _SOME_STAMPS
    given = {"now": tx.now, "people": people, "changed": changed}
    stamps = _Stamps(tx)
    for row in tx.connection.execute(query, given).all():
        if stamps.of(row.person_id, row.connector_id, row.tool) != row.stamp:
            _delete(tx, person_id=row.person_id, id=row.id)


class _Stamps:
    """Digests a person's access to a tool, reading each person, connector and tool once."""

    def __init__(self, tx: Tx) -> None:
        self._tx = tx
        self._system = cache(lambda: settings.read(tx))
        self._person = cache(lambda key: (accounts.get(tx, key), preferences.of_person(tx, key)))
        self._connector = cache(lambda key: connectors.get(tx, key))
        self._tool = cache(lambda *key: tools.review_state(tx, *key))

    def of(self, person_id: str, connector_id: str, tool: str) -> str:
        (person, chosen), connector = self._person(person_id), self._connector(connector_id)
        preference = chosen.get(connector_id, preferences.DEFAULT)
        on = connector.enabled and self._system().connectors_enabled and preference.enabled
        access = (
            connector.access(person),
            person.editor_of & connector.subjects,
            connector.surfaces,
        )
        own = (preference.reads, preference.changes, tool in preference.tools_off)
        return self._tx.vault.fingerprint([on, access, own, self._tool(connector_id, tool)])


def _delete(tx: Tx, person_id: str, **equal: str) -> bool:
    theirs = allowances.delete().filter_by(person_id=person_id, **equal)
    if deleted := tx.execute(theirs).rowcount > 0:
        tx.touch(SCOPE + person_id)
    return deleted


accounts.WHEN_ACCESS_ENDS.append(_end_for_people)
Tx.BEFORE_COMMIT.append(end_outdated)
