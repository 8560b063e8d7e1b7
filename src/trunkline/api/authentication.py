"""Authenticate a REST request, and check that its credential is the kind that the route takes.

Each route accepts one kind of credential, its `Audience`, which keeps their powers apart: a token
that calls tools cannot manage, and a personal key cannot approve.
"""

from dataclasses import dataclass
from enum import Enum

from starlette.requests import Request

from trunkline import apps
from trunkline.api.schemas import ApiError
from trunkline.apps import App, directory
from trunkline.calls import CallerContext
from trunkline.core import Core
from trunkline.errors import Forbidden
from trunkline.features import Features
from trunkline.identity import Person, accounts, audit, tokens
from trunkline.store import Database, Tx

# The id prefix of MCP clients that signed in with OAuth. Their tokens are valid only for /mcp.
SIGNED_IN_CLIENT = "oauth:"


class Audience(Enum):
    ASSISTANT = "an assistant's token"
    MEMBER = "a personal API key"
    ADMIN = "an admin's personal API key"
    APP = "an app's key"
    APP_PERSON = "the key of this person's app"


@dataclass(slots=True)
class Requester:
    core: Core
    features: Features

    @property
    def db(self) -> Database:
        return self.core.db


@dataclass(slots=True)
class AsAssistant(Requester):
    context: CallerContext
    token: str
    request: Request


@dataclass(slots=True)
class AsApp(Requester):
    key: tokens.Key
    app: App


@dataclass(slots=True)
class AsPerson(Requester):
    """A request for a person, made with their own key or with their app's."""

    key: tokens.Key
    person: Person


@dataclass(slots=True)
class AsAppPerson(AsPerson):
    app: App


async def authenticate(
    core: Core, features: Features, audience: Audience, request: Request, host_id: str
) -> Requester:
    """Return who sent the request, or raise unless their credential suits `audience`.

    `host_id` is the app's own id for the person in the path, on routes that have one.
    """
    scheme, _, secret = request.headers.get("authorization", "").partition(" ")
    bearer = secret.strip() if scheme.lower() == "bearer" else ""
    if not bearer.startswith((tokens.PERSONAL_KEY_PREFIX, tokens.APP_KEY_PREFIX)):
        context = await context_of(core, bearer)
        if audience is Audience.ASSISTANT:
            return AsAssistant(core, features, context, bearer, request)
        raise Forbidden(f"This takes {audience.value}. An assistant's token only uses tools.")
    await core.settings()
    key, holder = await core.db.read(_holder, bearer)
    if isinstance(holder, App):
        audit.actor.set(f"The app {holder.name}")
        if audience is Audience.APP:
            return AsApp(core, features, key, holder)
        if audience is Audience.APP_PERSON:
            person = await core.db.read(directory.person, holder.id, host_id)
            return AsAppPerson(core, features, key, person, holder)
    elif audience is Audience.MEMBER or (audience is Audience.ADMIN and holder.is_admin):
        audit.actor.set(f"{holder.label} (API)")
        return AsPerson(core, features, key, holder)
    raise Forbidden(f"This takes {audience.value}.")


async def context_of(core: Core, token: str) -> CallerContext:
    """Load the caller for an assistant's token. Refuse OAuth tokens, which are only for `/mcp`."""
    context = await core.pipeline.authenticate(token) if token else None
    if context is None or context.caller.client_id.startswith(SIGNED_IN_CLIENT):
        raise _unauthorized(had_credential=bool(token))
    return context


def _holder(tx: Tx, secret: str) -> tuple[tokens.Key, App | Person]:
    """Return the API key that has this secret, and the app or person that owns the key."""
    key = tokens.find_key(tx, secret)
    if key and key.app_id:
        return key, apps.get(tx, key.app_id)
    if key and key.person_id and (person := accounts.get(tx, key.person_id)).has_access:
        return key, person
    raise _unauthorized(had_credential=True)


def _unauthorized(*, had_credential: bool) -> ApiError:
    if not had_credential:
        message = "Send a token or key as `Authorization: Bearer`."
        return ApiError(401, message, headers={"WWW-Authenticate": "Bearer"})
    message = "The token or key is wrong, expired, revoked, or only for /mcp."
    return ApiError(401, message, headers={"WWW-Authenticate": 'Bearer error="invalid_token"'})
