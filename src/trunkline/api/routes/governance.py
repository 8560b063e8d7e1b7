"""Routes for an admin's control of MCP clients, of people's credentials, and of the signing key."""

from msgspec import Struct

from trunkline.api.authentication import AsPerson, Audience
from trunkline.api.routes.clients import Client, shown_client
from trunkline.api.routing import Router
from trunkline.api.schemas import Body, Page, Paging
from trunkline.calls import clients
from trunkline.gateway import client_governance
from trunkline.gateway.client_governance import Registered
from trunkline.identity import directory, signing, tokens

route = Router("Governance", {"/admin": Audience.ADMIN})


class ClientRegistration(Body, frozen=True):
    """A `confidential` client gets a secret. A client on people's devices cannot keep a secret."""

    name: str
    redirect_uris: list[str]
    confidential: bool = False


class ClientCredentials(Struct):
    """The secret cannot be shown again."""

    client_id: str
    client_secret: str | None


class KeyRotation(Body, frozen=True):
    """`revoke` withdraws every earlier key at once. Use it if a key has leaked."""

    revoke: bool = False


class SigningKey(Struct):
    kid: str


@route("GET", "/mcp-clients")
async def registered(by: AsPerson, paging: Paging) -> Page[Registered]:
    """The MCP clients that were registered by hand."""
    return paging.of_all(await by.db.read(client_governance.listed), lambda client: client)


@route("POST", "/mcp-clients")
async def register(by: AsPerson, body: ClientRegistration) -> ClientCredentials:
    """Register an MCP client. It may sign in whatever `allowed_clients` says."""
    new = await by.db.write(
        client_governance.register, body.name, body.redirect_uris, confidential=body.confidential
    )
    return ClientCredentials(*new)


@route("DELETE", "/mcp-clients/{id}")
async def remove(by: AsPerson, id: str) -> None:
    """Remove a registered client, and end its access for everyone."""
    await by.db.write(client_governance.remove, id)


@route("GET", "/people/{id}/clients")
async def clients_of(by: AsPerson, id: str, paging: Paging) -> Page[Client]:
    """A person's tokens, and the MCP clients that have signed in as them."""
    await by.db.read(directory.get, id)
    return paging.of_all(await by.db.read(clients.listed, id), shown_client)


@route("DELETE", "/people/{id}/clients/{client_id}")
async def revoke_client(by: AsPerson, id: str, client_id: str) -> None:
    """Stop one of a person's clients or tokens at once."""
    await by.db.read(directory.get, id)
    await by.db.write(clients.revoke_listed, id, client_id)


@route("GET", "/people/{id}/keys")
async def keys_of(by: AsPerson, id: str, paging: Paging) -> Page[tokens.Key]:
    """A person's API keys."""
    await by.db.read(directory.get, id)
    return paging.of_all(await by.db.read(tokens.list_keys, person_id=id), lambda key: key)


@route("DELETE", "/people/{id}/keys/{key_id}")
async def revoke_key_of(by: AsPerson, id: str, key_id: str) -> None:
    """Revoke one of a person's API keys, and the tokens that it has made."""
    await by.db.write(tokens.revoke_key, key_id, person_id=id)


@route("POST", "/signing-key/rotate")
async def rotate_signing_key(by: AsPerson, body: KeyRotation) -> SigningKey:
    """Sign `Trunkline-Identity` with the next key."""
    return SigningKey((await by.db.write(signing.rotate, revoke=body.revoke)).current["kid"])
