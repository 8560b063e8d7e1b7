"""Routes for pending approvals and elicitations. Only an app's key can approve or answer."""

from typing import Annotated, Literal

from msgspec import UNSET, Meta, Struct, UnsetType

from trunkline.api.authentication import AsApp, AsPerson, Audience
from trunkline.api.routing import PERSONAL, Router
from trunkline.api.schemas import Body, Page, Paging, shown
from trunkline.apps import directory
from trunkline.calls import allowances, inbox, pending
from trunkline.identity import Person
from trunkline.protocol import Json

personal = Router("Approvals", PERSONAL)
own = Router("Approvals", {"/me/approvals/{id}": Audience.MEMBER})
of_app = Router("Approvals", {"/approvals/{id}": Audience.APP})
several = Router("Approvals", {"/approvals/approve": Audience.APP})


class Card(Struct):
    """A call that waits for its person to approve it, or to answer a server's questions.

    Show the connector, account, title, `why`, and every argument in full. Mark each of
    `outside_addresses`.
    """

    id: str
    kind: pending.Kind
    state: pending.State
    person: str
    conversation: str | None
    client_name: str
    connector: str
    connector_name: str
    account: str | None
    tool: str
    title: str
    reason: str | None
    why: str
    outside_addresses: tuple[str, ...]
    rule: str | None
    may_allow: Annotated[
        Literal["chat", "hour"] | None,
        Meta(description="Offer to allow later calls for this long. Null: it asks every time."),
    ]
    edited: bool
    arguments: Json | None
    questions: dict[str, Json]
    follows_unknown: bool
    created_at: float
    expires_at: float


class Decision(Body, frozen=True):
    """`person` is who decided, and must own the card. It can be left out, but cannot be null."""

    person: str | UnsetType = UNSET


class Approval(Decision, frozen=True):
    allow: Annotated[bool, Meta(description="Also allow later calls, for `may_allow`.")] = False
    arguments: Annotated[Json | None, Meta(description="Send these instead.")] = None


class Approvals(Decision, frozen=True, kw_only=True):
    ids: Annotated[list[str], Meta(min_length=1, max_length=pending.MOST_PENDING)]


class OwnDenial(Body, frozen=True):
    reason: Annotated[str, Meta(description="The assistant is told this.")] = ""


class Denial(Decision, frozen=True):
    reason: Annotated[str, Meta(description="The assistant is told this.")] = ""


class Allowance(Struct):
    """Until `expires_at`, calls to this tool from this conversation or client need no approval."""

    id: str
    client_name: str
    connector_id: str
    tool: str
    title: str
    expires_at: float


class Answers(Decision, frozen=True, kw_only=True):
    responses: Annotated[Json, Meta(description="An MCP elicitation result for each question.")]


@personal("GET", "/approvals")
async def listed(by: AsPerson, paging: Paging) -> Page[Card]:
    """The cards that wait for the person, newest first, at most 20 a page."""
    paging = paging.for_large_items()
    async with pending.room_for(by.db, person_id=by.person.id):
        cards = await by.db.read(inbox.listed, by.person.id, paging.wanted, paging.offset)
    return paging.of_wanted(cards, lambda card: _shown(card, by.person))


@own("GET")
async def own_card(by: AsPerson, id: str) -> Card:
    """One of your cards. You approve it in your browser, and nowhere else."""
    return await _card(by, id, by.person)


@own("POST", "/deny")
async def deny_own(by: AsPerson, id: str, body: OwnDenial) -> Card:
    """Deny one of your calls."""
    await by.db.write(inbox.deny, id, by.person.id, body.reason)
    return await _card(by, id, by.person)


@of_app("GET")
async def card(by: AsApp, id: str, person: str | None = None) -> Card:
    """A card of one of the app's people."""
    return await _card(by, id, await by.db.read(directory.approval_owner, by.app.id, id, person))


@of_app("POST", "/approve")
async def approve(by: AsApp, id: str, body: Approval) -> Card:
    """Report that the person approved. Their assistant then resumes the call."""
    person = await _decider(by, id, body)
    await by.db.write(inbox.approve, id, person.id, allow=body.allow, edited=body.arguments)
    return await _card(by, id, person)


@of_app("POST", "/deny")
async def deny(by: AsApp, id: str, body: Denial) -> Card:
    """Report that the person denied the call, or declined to answer."""
    person = await _decider(by, id, body)
    await by.db.write(inbox.deny, id, person.id, body.reason)
    return await _card(by, id, person)


@of_app("POST", "/answer")
async def answer(by: AsApp, id: str, body: Answers) -> Card:
    """Report the person's answers to a server's questions."""
    person = await _decider(by, id, body)
    await by.db.write(inbox.answer, id, person.id, body.responses)
    return await _card(by, id, person)


@several("POST")
async def approve_all(by: AsApp, body: Approvals) -> None:
    """Report that one person approved several calls, having seen each in full. All or nothing."""
    person = await _decider(by, body.ids[0], body)
    await by.db.write(inbox.approve_all, body.ids, person.id)


@personal("GET", "/allowances")
async def list_allowances(by: AsPerson, paging: Paging) -> Page[Allowance]:
    """What the person has allowed for a chat or for an hour."""
    found = await by.db.read(allowances.of_person, by.person.id)
    return paging.of_all(found, lambda each: shown(Allowance, each))


@personal("DELETE", "/allowances/{id}")
async def end_allowance(by: AsPerson, id: str) -> None:
    """End an allowance, so that its tool asks again."""
    await by.db.write(allowances.end, by.person.id, id)


async def _decider(by: AsApp, approval_id: str, decision: Decision) -> Person:
    """Return the person whose approval request this is. `decision.person`, if given, must match."""
    host_id = None if decision.person is UNSET else decision.person
    return await by.db.read(directory.approval_owner, by.app.id, approval_id, host_id)


async def _card(by: AsApp | AsPerson, approval_id: str, person: Person) -> Card:
    async with pending.room_for(by.db, id=approval_id):
        return _shown(await by.db.read(inbox.details, approval_id, person.id), person)


def _shown(card: inbox.RequestDetails, person: Person) -> Card:
    conversation = card.context.removeprefix(card.client_id)[1:] or None
    return shown(Card, card, person=person.external_id or person.id, conversation=conversation)
