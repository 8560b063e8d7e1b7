"""The client for a host product's back end. Keep its key away from code that a model drives."""

from collections.abc import Collection, Mapping
from typing import Generic, Literal, TypedDict, TypeVar, Unpack

from msgspec import Struct

from trunkline.client.person import AsyncPersonClient, PersonClient
from trunkline.client.records import (
    Access,
    Account,
    Allowance,
    Card,
    ConnectLink,
    Connector,
    Json,
    Person,
    Seat,
    Service,
    Team,
    Token,
    WriteCheck,
)
from trunkline.client.transport import (
    Awaiting,
    Blocking,
    Steps,
    Transport,
    delete,
    every,
    operation,
    segment,
    send,
)

PersonClientT = TypeVar("PersonClientT", bound=PersonClient | AsyncPersonClient)
CONFIRM_SECONDS = 130.0  # confirming reads the account's tools


def person_path(person: str) -> str:
    return f"/app/people/{segment(person)}"


class DirectoryOperations:
    """Syncs an app's people, groups, workspaces and grants to Trunkline, by the app's own ids.

    Each `put` keeps what is left out, and replaces a collection whole.
    """

    @operation
    def put_person(
        self,
        person: str,
        *,
        name: str | None = None,
        active: bool | None = None,
        groups: Collection[str] | None = None,
        workspaces: Mapping[str, Seat] | None = None,
        time_zone: str | None = None,
    ) -> Steps[Person]:
        """Add a person or bring them up to date. `active=False` stops their tokens at once."""
        body = {"name": name, "active": active, "groups": groups, "workspaces": workspaces}
        return send(Person, "PUT", person_path(person), body | {"time_zone": time_zone})

    @operation
    def people(self) -> Steps[list[Person]]:
        return every(Person, "/app/people")

    @operation
    def delete_person(self, person: str) -> Steps[None]:
        """Delete a person, end their connections and erase their data."""
        return delete(person_path(person))

    @operation
    def put_group(
        self, group: str, *, name: str | None = None, members: Collection[str] | None = None
    ) -> Steps[Team]:
        body = {"name": name, "members": members}
        return send(Team, "PUT", f"/app/groups/{segment(group)}", body)

    @operation
    def groups(self) -> Steps[list[Team]]:
        return every(Team, "/app/groups")

    @operation
    def delete_group(self, group: str) -> Steps[None]:
        return delete(f"/app/groups/{segment(group)}")

    @operation
    def put_workspace(
        self, workspace: str, *, name: str | None = None, members: Mapping[str, Seat] | None = None
    ) -> Steps[Team]:
        body = {"name": name, "members": members}
        return send(Team, "PUT", f"/app/workspaces/{segment(workspace)}", body)

    @operation
    def workspaces(self) -> Steps[list[Team]]:
        return every(Team, "/app/workspaces")

    @operation
    def delete_workspace(self, workspace: str) -> Steps[None]:
        return delete(f"/app/workspaces/{segment(workspace)}")

    @operation
    def connectors(self) -> Steps[list[Connector]]:
        """List the connectors that an admin lets this app grant."""
        return every(Connector, "/app/connectors")

    @operation
    def access(self, connector: str) -> Steps[Access]:
        return send(Access, "GET", f"/app/connectors/{segment(connector)}/access")

    @operation
    def set_access(
        self,
        connector: str,
        *,
        everyone: bool = False,
        people: Collection[str] = (),
        groups: Collection[str] = (),
        workspaces: Collection[str] = (),
    ) -> Steps[Access]:
        """Set which of this app's people may use a connector, replacing its earlier grants."""
        body = {"everyone": everyone, "people": people, "groups": groups, "workspaces": workspaces}
        return send(Access, "PUT", f"/app/connectors/{segment(connector)}/access", body)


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
        """Create a token for one person and conversation, by default for 15 minutes."""
        return _mint(person, conversation, terms)

    @operation
    def client_for(
        self, person: str, conversation: str, **terms: Unpack[TokenTerms]
    ) -> Steps[PersonClientT]:
        """Create a token as `token` does, and return a client that uses it.

        The new client shares this client's connection pool, and needs no closing.
        """
        minted = yield from _mint(person, conversation, terms)
        return self._person_client(self.url, minted.token, http=self._http)

    @operation
    def write_check(self, person: str, conversation: str) -> Steps[WriteCheck]:
        """Check whether the person must approve before the assistant writes in your product.

        If so, ask them even when your product is set to approve writes automatically.
        """
        return send(WriteCheck, "GET", f"{_conversation_path(person, conversation)}/write-check")

    @operation
    def forget(self, person: str, conversation: str) -> Steps[None]:
        """End a conversation's tokens and private-content marks, once you have deleted it."""
        return delete(_conversation_path(person, conversation))

    @operation
    def services(self, person: str) -> Steps[list[Service]]:
        """List the connectors that a person is granted, with their accounts."""
        return every(Service, f"{person_path(person)}/connectors")

    @operation
    def connect_link(
        self, person: str, connector: str, return_url: str, *, state: str = "", label: str = ""
    ) -> Steps[ConnectLink]:
        """Create the link at which a person connects an account.

        The browser comes back to `return_url` with `state`, and with `code` or `error`.
        """
        body = {"connector": connector, "return_url": return_url, "state": state, "label": label}
        return send(ConnectLink, "POST", f"{person_path(person)}/connect-links", body)

    @operation
    def confirm(self, person: str, code: str) -> Steps[Account | ConnectLink]:
        """Activate the connection. Take `person` from your own session, never from the address.

        A link means that the server wants more permissions: send the browser there.
        """
        body = {"person": person, "code": code}
        made = yield from send(_Confirmed, "POST", "/app/connections", body, CONFIRM_SECONDS)
        result = made.connection or made.again
        assert result
        return result

    @operation
    def choose_default(self, person: str, account: str) -> Steps[None]:
        """Make an account, given by its `id`, the default for calls that do not name an account."""
        path = f"{person_path(person)}/connections/{segment(account)}/default"
        return send(type(None), "PUT", path)

    @operation
    def disconnect(self, person: str, account: str) -> Steps[None]:
        """Disconnect one of the person's accounts, given by its `id`."""
        return delete(f"{person_path(person)}/connections/{segment(account)}")

    @operation
    def cards(self, person: str) -> Steps[list[Card]]:
        """List the approvals and elicitations that wait for a person, newest first."""
        return every(Card, f"{person_path(person)}/approvals")

    @operation
    def card(self, person: str, approval: str) -> Steps[Card]:
        return send(Card, "GET", f"/approvals/{segment(approval)}?person={segment(person)}")

    @operation
    def approve(
        self, person: str, approval: str, *, allow: bool = False, arguments: Json | None = None
    ) -> Steps[Card]:
        """Report that `person` approved a call. The card must be theirs.

        With `allow`, later calls to the same tool run without asking, for as long as the card's
        `may_allow` says. `arguments`, if given, are sent in place of the call's own.
        """
        return _decide(approval, "approve", person=person, allow=allow, arguments=arguments)

    @operation
    def approve_all(self, person: str, approvals: Collection[str]) -> Steps[None]:
        """Report that `person` approved several cards together, having seen each in full."""
        return send(type(None), "POST", "/approvals/approve", {"person": person, "ids": approvals})

    @operation
    def deny(self, person: str, approval: str, reason: str = "") -> Steps[Card]:
        """Report that `person` denied the call, or declined to answer. The model gets `reason`."""
        return _decide(approval, "deny", person=person, reason=reason)

    @operation
    def allowances(self, person: str) -> Steps[list[Allowance]]:
        return every(Allowance, f"{person_path(person)}/allowances")

    @operation
    def end_allowance(self, person: str, allowance: str) -> Steps[None]:
        return delete(f"{person_path(person)}/allowances/{segment(allowance)}")

    @operation
    def answer(self, person: str, approval: str, responses: Mapping[str, Json]) -> Steps[Card]:
        """Report `person`'s answers: an MCP elicitation result for each of the card's questions."""
        return _decide(approval, "answer", person=person, responses=responses)


class AppClient(AppOperations[PersonClient], Blocking):
    """The blocking client. `url` and `token` default to TRUNKLINE_URL and TRUNKLINE_APP_KEY."""

    _person_client = PersonClient


class AsyncAppClient(AppOperations[AsyncPersonClient], Awaiting):
    """The same as `AppClient`, with every operation awaited."""

    _person_client = AsyncPersonClient


def _mint(person: str, conversation: str, terms: TokenTerms) -> Steps[Token]:
    body = {"conversation": conversation, **terms}
    return send(Token, "POST", f"{person_path(person)}/tokens", body)


def _conversation_path(person: str, conversation: str) -> str:
    return f"{person_path(person)}/conversations/{segment(conversation)}"


def _decide(approval: str, decision: str, **body: object) -> Steps[Card]:
    return send(Card, "POST", f"/approvals/{segment(approval)}/{decision}", body)
