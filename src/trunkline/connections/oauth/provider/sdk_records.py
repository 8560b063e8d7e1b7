"""Trunkline's records in the shapes that the SDK takes."""

import msgspec
from mcp.client.oauth import AuthorizationServerMetadata, RegisteredClient, Tokens

from trunkline.connections.oauth.failures import ProviderError
from trunkline.connections.oauth.records import Client, Grant


def sdk_metadata(client: Client) -> AuthorizationServerMetadata:
    if client.server is None:
        raise ProviderError("The connector that holds the client is unchecked. Turn it on first.")
    return AuthorizationServerMetadata(**msgspec.structs.asdict(client.server))


def sdk_client(client: Client) -> RegisteredClient:
    return RegisteredClient(
        issuer=sdk_metadata(client).issuer,
        client_id=client.id,
        client_secret=client.secret,
        token_endpoint_auth_method=client.auth_method if client.secret else "none",
    )


def sdk_tokens(grant: Grant, identity: RegisteredClient) -> Tokens:
    return Tokens(
        access_token=grant.token or "",
        refresh_token=grant.refresh_token,
        requested_scopes=grant.scopes,
        authorization_server=sdk_metadata(grant.client),
        resource=grant.resource,
        client=identity,
    )
