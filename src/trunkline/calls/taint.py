"""Record which conversations and MCP clients have been given private content, and from where.

Pages and user docs call a taint the private-content mark, as the tables do.
"""

from msgspec import Struct
from sqlalchemy import ColumnElement, select

from trunkline.calls import allowances
from trunkline.calls.allowances import Allowance
from trunkline.calls.tables import approvals, elicitations, private_marks, private_waivers
from trunkline.identity import consents, tokens
from trunkline.identity.tokens import PERSONAL
from trunkline.store import Tx, matching

_SOURCES = select(private_marks.c.source, private_marks.c.name).order_by("name")
_OPEN = [select(table.c.id).limit(1) for table in (approvals, elicitations)]


class ContextState(Struct, frozen=True):
    """What is known about one conversation or client, which is cached for every call."""

    sources: dict[str, str]  # the connector's name for each taint, by `source_of` key
    waived: bool
    in_force: dict[str, str]  # `sources`, or nothing while the rule is waived
    allowances: list[Allowance]
    has_open_approval: bool
    has_open_elicitation: bool  # if so, even a read must check for a stored response


def scope(person_id: str) -> str:
    return allowances.SCOPE + person_id


def read(tx: Tx, person_id: str, context: str) -> ContextState:
    here = {"person_id": person_id, "context": context}
    approval, elicitation = (matching(tx, any_one, **here, live=True).first() for any_one in _OPEN)
    sources = dict(tx.all(_SOURCES.where(_held_by(tx, person_id, context))))
    waived = matching(tx, private_waivers, **here).first() is not None
    return ContextState(
        sources=sources,
        waived=waived,
        in_force={} if waived else sources,
        allowances=allowances.of_person(tx, person_id, context=context),
        has_open_approval=approval is not None,
        has_open_elicitation=elicitation is not None,
    )


def add(tx: Tx, person_id: str, context: str, source: str, name: str) -> None:
    """Taint a conversation or client. Commit this before the content is handed over."""
    for each in _sharing(tx, person_id, context):
        tx.insert_new(private_marks, person_id=person_id, context=each, source=source, name=name)
    tx.touch(scope(person_id))


def share(tx: Tx, person_id: str, context: str) -> None:
    """Copy the taints of a person's single-connector clients to one that has just signed in."""
    for source, name in sorted(read(tx, person_id, context).sources.items()):
        add(tx, person_id, context, source, name)
    tx.touch(scope(person_id))


def clear(tx: Tx, person_id: str, context: str) -> None:
    tx.execute(private_marks.delete().where(_held_by(tx, person_id, context)))
    tx.touch(scope(person_id))


def set_waived(tx: Tx, person_id: str, context: str, waived: bool) -> None:
    """Waive the private-content rule for a client, or apply it again.

    Taints are still recorded under a waiver, so that the rule is right when it comes back.
    """
    if waived:
        tx.insert_new(private_waivers, person_id=person_id, context=context)
    else:
        tx.execute(private_waivers.delete().filter_by(person_id=person_id, context=context))
    tx.touch(scope(person_id))


def forget_ended_tokens(tx: Tx) -> None:
    """Delete the taints and waivers of pasted tokens that have expired or been revoked."""
    for table in (private_marks, private_waivers):
        is_token = table.c.context.startswith(PERSONAL) & ~table.c.context.contains("/")
        tx.execute(table.delete().where(is_token, table.c.context.not_in(tokens.live_client_ids())))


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
    """List the clients that share their taints with this one.

    An assistant registers anew for each `/mcp/<connector id>` address, so one assistant appears as
    several clients that each see only one source. A person's single-connector clients therefore
    share their taints. Each client keeps its own copy, because the assistant still has the content
    when one of its sign-ins ends.
    """
    sharing = consents.single_connector_clients(tx, person_id)
    return sorted(sharing) if context in sharing else [context]
