"""Routes for a member's account, and for the tokens, clients and keys that act for them."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from trunkline.api.authentication import AsPerson, Audience
from trunkline.api.routing import Router
from trunkline.api.schemas import Body, Member, Page, Paging, shown
from trunkline.calls import clients, taint
from trunkline.clock import DAY
from trunkline.connectors import token_limits
from trunkline.identity import accounts, tokens
from trunkline.policy import Surface
from trunkline.store import Tx

route = Router("Tokens and clients", {"/me": Audience.MEMBER})


class Client(Struct):
    """`private_content` names the connectors whose private content this client has been given."""

    client_id: str
    client_name: str
    surface: Surface
    workspace_id: str | None
    only: tuple[str, ...] | None
    read_only: bool
    list_all: bool
    private_content: list[str]
    waived: bool
    created_at: float
    expires_at: float | None


class OwnChange(Body, frozen=True):
    """What is left out is kept. `time_zone` is an IANA name, such as Europe/Paris."""

    name: str | None = None
    time_zone: str | None = None


class TokenRequest(Body, frozen=True):
    """`only` limits it to these connectors and tools, as in `tickets__add_comment`."""

    name: str
    surface: Literal["agent", "notebook"] = "agent"
    workspace_id: Annotated[str, Meta(min_length=1)] | None = None
    read_only: bool = False
    list_all: bool = False
    only: list[str] | None = None
    days: Annotated[int, Meta(ge=1, le=36_500)] | None = None


class NewToken(Struct):
    """The new token. It cannot be shown again."""

    token: str


class ClientChange(Body, frozen=True):
    """`waived` lifts the private-content rule for this client."""

    list_all: bool | None = None
    waived: bool | None = None


@route("GET")
async def me(by: AsPerson) -> Member:
    """Whose key this is."""
    return shown(Member, by.person)


@route("PATCH")
async def rename(by: AsPerson, body: OwnChange) -> Member:
    """Change your name or your time zone."""

    def save(tx: Tx) -> Member:
        if body.time_zone is not None:
            accounts.set_time_zone(tx, by.person.id, body.time_zone)
        return shown(Member, accounts.update(tx, by.person.id, name=body.name))

    return await by.db.write(save)


@route("POST", "/tokens")
async def create_token(by: AsPerson, body: TokenRequest) -> NewToken:
    """A token for an MCP client, a script's assistant or a notebook. It ends when this key does."""

    def create(tx: Tx) -> str:
        token = tokens.create(
            tx,
            by.person.id,
            body.name,
            surface=Surface(body.surface),
            workspace_id=body.workspace_id,
            read_only=body.read_only,
            list_all=body.list_all,
            only=token_limits.checked(tx, by.person.id, body.only),
            lifetime=body.days and body.days * DAY,
        )
        return tokens.bind_to_key(tx, by.key, token)

    return NewToken(await by.db.write(create))


@route("GET", "/clients")
async def listed(by: AsPerson, paging: Paging) -> Page[Client]:
    """Your tokens, and the MCP clients that have signed in as you."""
    return paging.of_all(await by.db.read(clients.listed, by.person.id), shown_client)


@route("PATCH", "/clients/{id}")
async def change(by: AsPerson, id: str, body: ClientChange) -> Client:
    """Change a client's switches."""
    await by.db.read(clients.get, by.person.id, id)
    if body.list_all is not None:
        await by.db.write(clients.set_list_all, by.person.id, id, body.list_all)
    if body.waived is not None:
        await by.db.write(taint.set_waived, by.person.id, id, body.waived)
    return shown_client(await by.db.read(clients.get, by.person.id, id))


@route("DELETE", "/clients/{id}/private-content")
async def clear_taint(by: AsPerson, id: str) -> None:
    """Clear a client's private-content mark."""
    await by.db.read(clients.get, by.person.id, id)
    await by.db.write(taint.clear, by.person.id, id)


@route("DELETE", "/clients/{id}")
async def revoke(by: AsPerson, id: str) -> None:
    """Stop a client at once."""
    await by.db.write(clients.revoke_listed, by.person.id, id)


@route("GET", "/keys")
async def own_keys(by: AsPerson, paging: Paging) -> Page[tokens.Key]:
    """Your API keys. Make new ones in your browser or by command: a key cannot make another."""
    return paging.of_all(
        await by.db.read(tokens.list_keys, person_id=by.person.id), lambda key: key
    )


@route("DELETE", "/keys/{id}")
async def revoke_key(by: AsPerson, id: str) -> None:
    """Revoke one of your API keys, and the tokens that it has made."""
    await by.db.write(tokens.revoke_key, id, person_id=by.person.id)


def shown_client(client: clients.Connected) -> Client:
    return shown(
        Client,
        client.caller,
        private_content=list(client.state.sources.values()),
        waived=client.state.waived,
        created_at=client.created_at,
        expires_at=client.expires_at,
    )
