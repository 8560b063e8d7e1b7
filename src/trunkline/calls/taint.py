"""Remembers which conversations and MCP clients have been given private content, and from where."""

from collections.abc import Awaitable

from msgspec import Struct
from sqlalchemy import ColumnElement, exists, select

from trunkline.calls.tables import approvals, elicitations, private_marks, private_waivers
from trunkline.identity.authorization_tables import consents
from trunkline.identity.tables import tokens
from trunkline.identity.tokens import PERSONAL
from trunkline.store import Cache, Tx


class ContextState(Struct, frozen=True):
    sources: dict[str, str]  # each source's name, by its key
    waived: bool
    has_open_approval: bool
    has_open_elicitation: bool  # then even a read must look for an answer that is waiting for it

    @property
    def in_force(self) -> dict[str, str]:
        return {} if self.waived else self.sources


def scope(person_id: str) -> str:
    return "contexts:" + person_id


def cached(cache: Cache, person_id: str, context: str) -> Awaitable[ContextState]:
    return cache.get(scope(person_id), read, person_id, context)


def read(tx: Tx, person_id: str, context: str) -> ContextState:
    here = {"person_id": person_id, "context": context}
    marks = select(private_marks.c.source, private_marks.c.name).order_by("name")
    approval, elicitation = (
        tx.first(select(table.c.id).filter_by(**here, live=True).limit(1))
        for table in (approvals, elicitations)
    )
    return ContextState(
        sources=dict(tx.all(marks.where(_held_by(tx, person_id, context)))),
        waived=tx.first(select(private_waivers).filter_by(**here)) is not None,
        has_open_approval=approval is not None,
        has_open_elicitation=elicitation is not None,
    )


def add(tx: Tx, person_id: str, context: str, source: str, name: str) -> None:
    """Commit this before the content is handed over."""
    for each in _sharing(tx, person_id, context):
        tx.insert_new(private_marks, person_id=person_id, context=each, source=source, name=name)
    tx.touch(scope(person_id))


def share(tx: Tx, person_id: str, context: str) -> None:
    """For a client that has just signed in to `/mcp/<connector id>`."""
    for source, name in sorted(read(tx, person_id, context).sources.items()):
        add(tx, person_id, context, source, name)
    tx.touch(scope(person_id))


def clear(tx: Tx, person_id: str, context: str) -> None:
    tx.execute(private_marks.delete().where(_held_by(tx, person_id, context)))
    tx.touch(scope(person_id))


def set_waived(tx: Tx, person_id: str, context: str, waived: bool) -> None:
    """Marks are still kept while the rule is waived, so that it is right when it comes back."""
    if waived:
        tx.insert_new(private_waivers, person_id=person_id, context=context)
    else:
        tx.execute(private_waivers.delete().filter_by(person_id=person_id, context=context))
    tx.touch(scope(person_id))


def forget_ended_tokens(tx: Tx) -> None:
    """A pasted token is a client of its own, which ends however the token does."""
    for table in (private_marks, private_waivers):
        own = (tokens.c.person_id == table.c.person_id) & (tokens.c.client_id == table.c.context)
        is_token = table.c.context.startswith(PERSONAL) & ~table.c.context.contains("/")
        tx.execute(table.delete().where(is_token, ~exists().where(own)))


def warning(names: list[str], has_outside_address: bool = False) -> str:
    """Word the reason that the person is given when the private-content rule asks."""
    where = " to an address outside the company" if has_outside_address else ""
    return (
        f"The assistant has read private content from {', '.join(dict.fromkeys(names))}. "
        f"This call could pass it on{where}, and others may see what is written."
    )


def _held_by(tx: Tx, person_id: str, context: str) -> ColumnElement[bool]:
    contexts = _sharing(tx, person_id, context)
    return (private_marks.c.person_id == person_id) & private_marks.c.context.in_(contexts)


def _sharing(tx: Tx, person_id: str, context: str) -> list[str]:
    """A person's clients that signed in to `/mcp/<connector id>` share their marks.

    One assistant registers anew for each such address, and alone each would know one source.
    Each keeps a copy, since the assistant still has the content when one of its sign-ins ends.
    """
    partial = select(consents.c.client_id).filter_by(person_id=person_id)
    sharing = tx.scalars(partial.where(consents.c.only_connector.is_not(None)))
    return sorted(set(sharing)) if context in sharing else [context]
