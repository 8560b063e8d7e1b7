"""Routes with which an admin manages apps and their keys."""

from msgspec import Struct
from msgspec.structs import asdict

from trunkline import apps
from trunkline.api.authentication import AsPerson, Audience
from trunkline.api.routing import Router
from trunkline.api.schemas import Body, Page, Paging
from trunkline.apps import App
from trunkline.identity import tokens

route = Router("Apps", {"/admin/apps": Audience.ADMIN})


class NewApp(Body, frozen=True):
    name: str
    return_urls: tuple[str, ...] = ()
    connectors: tuple[str, ...] = ()


class AppChange(Body, frozen=True):
    """What is left out is kept. Taking a connector away ends the app's grants of it."""

    name: str | None = None
    return_urls: list[str] | None = None
    connectors: list[str] | None = None


class KeyName(Body, frozen=True):
    name: str


class NewKey(Struct):
    """The new key. It cannot be shown again."""

    key: str


@route("GET")
async def listed(by: AsPerson, paging: Paging) -> Page[App]:
    """The apps."""
    return paging.of_all(await by.db.read(apps.listed), lambda app: app)


@route("POST")
async def add(by: AsPerson, body: NewApp) -> App:
    """Add an app. It has no key yet."""
    return await by.db.write(apps.add, **asdict(body))


@route("GET", "/{app}")
async def one(by: AsPerson, app: str) -> App:
    """One app."""
    return await by.db.read(apps.get, app)


@route("PATCH", "/{app}")
async def change(by: AsPerson, app: str, body: AppChange) -> App:
    """Set what is given."""
    return await by.db.write(apps.update, app, **asdict(body))


@route("DELETE", "/{app}")
async def delete(by: AsPerson, app: str) -> None:
    """Delete an app with its keys and people, and end their connections."""
    await apps.delete_in_batches(by.db, app)


@route("GET", "/{app}/keys")
async def app_keys(by: AsPerson, app: str, paging: Paging) -> Page[tokens.Key]:
    """The app's keys, without their secrets."""
    app_id = (await one(by, app)).id
    return paging.of_all(await by.db.read(tokens.list_keys, app_id=app_id), lambda key: key)


@route("POST", "/{app}/keys")
async def create_key(by: AsPerson, app: str, body: KeyName) -> NewKey:
    """Make another key."""
    return NewKey(await by.db.write(tokens.create_app_key, (await one(by, app)).id, body.name))


@route("DELETE", "/{app}/keys/{id}")
async def revoke_key(by: AsPerson, app: str, id: str) -> None:
    """Revoke a key, and the tokens that it has minted."""
    await by.db.write(tokens.revoke_key, id, app_id=(await one(by, app)).id)
