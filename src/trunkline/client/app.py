"""What a host product's back end does with its key. Keep the key away from a model's code."""

from collections.abc import Mapping
from typing import Generic, Literal, TypedDict, TypeVar, Unpack

from msgspec import Struct

from trunkline.client.directory import DirectoryOperations, person_path
from trunkline.client.operations import operation
from trunkline.client.outcomes import Json
from trunkline.client.person import AsyncPersonClient, PersonClient
from trunkline.client.records import Account, Card, ConnectLink, Service, Token, WriteCheck
from trunkline.client.requests import Steps, delete, every, segment, send
from trunkline.client.transport import Awaiting, Blocking, Transport

PersonClientT = TypeVar("PersonClientT", bound=PersonClient | AsyncPersonClient)

CONFIRM_SECONDS = 130.0  # confirming reads the account's tools


class TokenTerms(TypedDict, total=False):
    surface: Literal["chat", "agent", "notebook", "task"]
    workspace: str | None
    read_only: bool
    seconds: int


class _Confirmed(Struct):
    connection: Account | None
    again: ConnectLink | None


class AppOperations(DirectoryOperations, Transport, Generic[PersonClientT]):
    secret_variable = "TRUNKLINE_APP_KEY"
    _person_client: type[PersonClientT]

    @operation
    def token(self, person: str, conversation: str, **terms: Unpack[TokenTerms]) -> Steps[Token]:
        """A token for one person's assistant in one conversation, by default for 15 minutes."""
        return _mint(person, conversation, terms)

    @operation
    def client_for(
        self, person: str, conversation: str, **terms: Unpack[TokenTerms]
    ) -> Steps[PersonClientT]:
        """A client on a new `token`. It shares this one's connections, and needs no closing."""
        minted = yield from _mint(person, conversation, terms)
        return self._person_client(self.url, minted.token, http=self._http)

    @operation
    def write_check(self, person: str, conversation: str) -> Steps[WriteCheck]:
        """Whether to ask, even in an auto mode, before the assistant writes in your product."""
        return send(WriteCheck, "GET", f"{_conversation_path(person, conversation)}/write-check")

    @operation
    def forget(self, person: str, conversation: str) -> Steps[None]:
        """Ends a conversation's tokens and private-content marks, once you have deleted it."""
        return delete(_conversation_path(person, conversation))

    @operation
    def services(self, person: str) -> Steps[list[Service]]:
        """The connectors that a person is granted, with their accounts."""
        return every(Service, f"{person_path(person)}/connectors")

    @operation
    def connect_link(
        self, person: str, connector: str, return_url: str, *, state: str = "", label: str = ""
    ) -> Steps[ConnectLink]:
        """The browser comes back to `return_url` with `state`, and with `code` or `error`."""
        body = {"connector": connector, "return_url": return_url, "state": state, "label": label}
        return send(ConnectLink, "POST", f"{person_path(person)}/connect-links", body)

    @operation
    def confirm(self, person: str, code: str) -> Steps[Account | ConnectLink]:
        """Activates the connection. Take `person` from your own session, never from the address.

        A link means that the server wants more permissions: send the browser there.
        """
        body = {"person": person, "code": code}
        made = yield from send(_Confirmed, "POST", "/app/connections", body, CONFIRM_SECONDS)
        result = made.connection or made.again
        assert result
        return result

    @operation
    def disconnect(self, person: str, account: str) -> Steps[None]:
        """`account` is the `id` of one of the person's accounts."""
        return delete(f"{person_path(person)}/connections/{segment(account)}")

    @operation
    def cards(self, person: str) -> Steps[list[Card]]:
        """The approvals and questions that wait for a person, newest first."""
        return every(Card, f"{person_path(person)}/approvals")

    @operation
    def card(self, person: str, approval: str) -> Steps[Card]:
        return send(Card, "GET", f"/approvals/{segment(approval)}?person={segment(person)}")

    @operation
    def approve(self, person: str, approval: str) -> Steps[Card]:
        """Reports that `person`, whose card it must be, approved."""
        return _decide(approval, "approve", person=person)

    @operation
    def deny(self, person: str, approval: str) -> Steps[Card]:
        """Reports that they denied the call, or declined to answer."""
        return _decide(approval, "deny", person=person)

    @operation
    def answer(self, person: str, approval: str, responses: Mapping[str, Json]) -> Steps[Card]:
        """Reports their answers: an MCP elicitation result for each of the card's questions."""
        return _decide(approval, "answer", person=person, responses=responses)


class AppClient(AppOperations[PersonClient], Blocking):
    """Its `token` is the app's key. The defaults are TRUNKLINE_URL and TRUNKLINE_APP_KEY."""

    _person_client = PersonClient


class AsyncAppClient(AppOperations[AsyncPersonClient], Awaiting):
    """As `AppClient`, with every operation awaited."""

    _person_client = AsyncPersonClient


def _mint(person: str, conversation: str, terms: TokenTerms) -> Steps[Token]:
    body = {"conversation": conversation, **terms}
    return send(Token, "POST", f"{person_path(person)}/tokens", body)


def _conversation_path(person: str, conversation: str) -> str:
    return f"{person_path(person)}/conversations/{segment(conversation)}"


def _decide(approval: str, decision: str, **body: object) -> Steps[Card]:
    return send(Card, "POST", f"/approvals/{segment(approval)}/{decision}", body)
