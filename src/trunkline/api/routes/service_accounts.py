"""Routes for service accounts, which stand for unattended agents, and for their tokens."""

from typing import Annotated

from msgspec import Meta, Struct

from trunkline.api.authentication import AsPerson, Audience
from trunkline.api.routes.clients import Client, NewToken, shown_client
from trunkline.api.routing import Router
from trunkline.api.schemas import Body, Page, Paging
from trunkline.calls import clients
from trunkline.clock import DAY
from trunkline.connectors import token_limits
from trunkline.identity import Person, service_accounts, tokens
from trunkline.store import Tx

route = Router("Service accounts", {"/admin/service-accounts": Audience.ADMIN})


class ServiceAccount(Struct):
    """Grants and the activity log name it by `person_id`. `groups` are ids."""

    id: str
    person_id: str
    owner_id: str
    groups: frozenset[str]


class NewServiceAccount(Body, frozen=True):
    """`owner` is a person's address, and `groups` are ids."""

    id: str
    owner: str
    groups: tuple[str, ...] = ()


class ServiceAccountChange(Body, frozen=True):
    owner: str | None = None
    groups: list[str] | None = None


class ServiceTokenRequest(Body, frozen=True):
    """`only` limits it to these connectors and tools, as in `tickets__add_comment`."""

    name: str
    only: list[str] | None = None
    read_only: bool = False
    days: Annotated[int, Meta(ge=1, le=36_500)] | None = None


@route("GET")
async def listed(by: AsPerson, paging: Paging) -> Page[ServiceAccount]:
    """All service accounts."""
    return paging.of_all(await by.db.read(service_accounts.listed), _shown)


@route("POST")
async def add(by: AsPerson, body: NewServiceAccount) -> ServiceAccount:
    """Add a service account. It has only the grants that name it or its groups."""
    return _shown(await by.db.write(service_accounts.add, body.id, body.owner, body.groups))


@route("PATCH", "/{id}")
async def change(by: AsPerson, id: str, body: ServiceAccountChange) -> ServiceAccount:
    """Change a service account's owner or groups."""
    await by.db.write(service_accounts.change, id, owner=body.owner, group_ids=body.groups)
    return _shown(await by.db.read(service_accounts.get, id))


@route("DELETE", "/{id}")
async def delete(by: AsPerson, id: str) -> None:
    """Stop a service account at once, and erase its data."""
    await by.db.write(service_accounts.delete, id)


@route("POST", "/{id}/tokens")
async def create_token(by: AsPerson, id: str, body: ServiceTokenRequest) -> NewToken:
    """A token for a service account. The token ends when this key does."""

    def create(tx: Tx) -> str:
        account = service_accounts.get(tx, id)
        token = tokens.create(
            tx,
            account.id,
            body.name,
            read_only=body.read_only,
            only=token_limits.checked(tx, account.id, body.only),
            lifetime=body.days and body.days * DAY,
        )
        return tokens.bind_to_key(tx, by.key, token)

    return NewToken(await by.db.write(create))


@route("GET", "/{id}/tokens")
async def list_tokens(by: AsPerson, id: str, paging: Paging) -> Page[Client]:
    """A service account's tokens."""
    account = await by.db.read(service_accounts.get, id)
    return paging.of_all(await by.db.read(clients.listed, account.id), shown_client)


@route("DELETE", "/{id}/tokens/{client_id}")
async def revoke_token(by: AsPerson, id: str, client_id: str) -> None:
    """Revoke one of a service account's tokens."""
    account = await by.db.read(service_accounts.get, id)
    await by.db.write(clients.revoke_listed, account.id, client_id)


def _shown(account: Person) -> ServiceAccount:
    return ServiceAccount(account.label, account.id, account.decider_id, account.groups)
