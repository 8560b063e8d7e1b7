"""Add, change and delete apps: the host products that embed Trunkline."""

import base64
import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from typing import Any
from urllib.parse import urlsplit

from msgspec import Struct
from sqlalchemy import Select, select

from trunkline.apps.tables import apps
from trunkline.apps.tables import return_urls as urls_table
from trunkline.connections import connections
from trunkline.connectors import connectors, grants, icons
from trunkline.egress.guard import LOOPBACK_NAMES
from trunkline.egress.urls import parse_url
from trunkline.errors import NotFound, Problem, at_field, suggestion
from trunkline.identity import accounts, audit, tokens
from trunkline.identity.names import clean_name
from trunkline.store import Database, Tx, as_struct, jobs, new_id
from trunkline.wording import counted

MOST_RETURN_URLS = 50
LONGEST_RETURN_URL = 500
DELETED_AT_ONCE = 50
_PEOPLE = accounts.summaries().c


__all__ = ["App"]


class App(Struct, frozen=True):
    id: str
    name: str
    created_at: float
    return_urls: list[str]
    connectors: list[str]


def listed(tx: Tx) -> list[App]:
    return [get(tx, app_id) for app_id in tx.scalars(select(apps.c.id).order_by("id"))]


def get(tx: Tx, app_id: str) -> App:
    row = tx.first(select(apps).filter_by(id=app_id.strip().lower()))
    if row is None:
        hint = suggestion(app_id.lower(), tx.scalars(select(apps.c.id)))
        raise NotFound(f"There is no app with the id {app_id[:64]}. {hint}".strip())
    urls = tx.scalars(select(urls_table.c.url).filter_by(app_id=row.id).order_by("url"))
    allowed = sorted(grants.allowed_to_app(tx, row.id))
    return as_struct(row, App, return_urls=list(urls), connectors=allowed)


def count_people(tx: Tx, app_id: str) -> int:
    return accounts.count_in_app(tx, app_id)


def add(
    tx: Tx, name: str, return_urls: Iterable[str] = (), connectors: Collection[str] = ()
) -> App:
    name = clean_name(name)
    unaccented = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
    app_id = "-".join(re.findall("[a-z0-9]+", unaccented.lower()))[:40] or new_id()
    if not tx.insert_new(apps, id=app_id, name=name, created_at=tx.now):
        raise Problem(f"Another app has the id {app_id}. Choose another name.", field="name")
    audit.record(tx, "added the app", app_id)
    return update(tx, app_id, return_urls=return_urls, connectors=connectors)


def add_with_key(
    tx: Tx, name: str, return_urls: Iterable[str] = (), connectors: Collection[str] = ()
) -> tuple[App, str]:
    app = add(tx, name, return_urls, connectors)
    return app, tokens.create_app_key(tx, app.id, "First key")


def update(
    tx: Tx,
    app_id: str,
    *,
    name: str | None = None,
    return_urls: Iterable[str] | None = None,
    connectors: Collection[str] | None = None,
) -> App:
    """Change the fields that are given. A list replaces the stored one."""
    tx.lock("apps")
    before = get(tx, app_id)
    if name is not None:
        tx.execute(apps.update().filter_by(id=before.id).values(name=clean_name(name)))
    if return_urls is not None:
        urls = {_checked_return_url(url.strip()) for url in return_urls if url.strip()}
        if len(urls) > MOST_RETURN_URLS:
            raise Problem(f"Give at most {MOST_RETURN_URLS} addresses.", field="return_urls")
        tx.execute(urls_table.delete().filter_by(app_id=before.id))
        tx.insert(urls_table, [{"app_id": before.id, "url": url} for url in urls])
    if connectors is not None:
        grants.allow_to_app(tx, before.id, connectors)
    after = get(tx, before.id)
    if changed := [f for f in App.__struct_fields__ if getattr(before, f) != getattr(after, f)]:
        audit.record_edit(tx, "app", after.id, before, after, changed)
    return after


async def delete_in_batches(db: Database, app_id: str) -> None:
    """Delete an app like `delete`, but first erase most of its people in short transactions."""

    def delete_people(tx: Tx, ids: Sequence[str]) -> None:
        _end_people(tx, app, select(_PEOPLE.id).where(_PEOPLE.id.in_(ids)))
        accounts.erase(tx, *ids)

    app = await db.read(get, app_id)
    person_ids = await db.read(Tx.scalars, select(_PEOPLE.id).filter_by(app_id=app.id))
    await db.write_in_batches(delete_people, person_ids[DELETED_AT_ONCE:], DELETED_AT_ONCE)
    await db.write(delete, app.id)


def _end_people(tx: Tx, app: App, which: Select[Any]) -> None:
    """End the connections of people whose rows are about to go, and queue their erasure."""
    for connector_id in app.connectors:  # block new connections until the people are deleted
        connectors.lock(tx, connector_id)
    person_ids = tx.scalars(which)
    connections.end_for_people(tx, which)
    jobs.enqueue_all(tx, accounts.DELETING, [{"payload": {"person_id": p}} for p in person_ids])
    tx.touch(*map(accounts.scope, person_ids))


def delete(tx: Tx, app_id: str) -> None:
    """Delete an app and its people, revoking their connections and queueing their erasure."""
    app = get(tx, app_id)
    _end_people(tx, app, select(_PEOPLE.id).filter_by(app_id=app.id))
    revoked = counted(len(tokens.list_keys(tx, app_id=app.id)), "key")
    tx.execute(apps.delete().filter_by(id=app.id))
    tx.touch(connectors.SCOPE)
    audit.record(tx, "deleted the app", app.id, f"revoked {revoked}")


def inline_icon(tx: Tx, connector_id: str) -> str | None:
    """Return a connector's icon as a data URL, since an app's people cannot fetch its page URL."""
    icon = icons.read(tx, connector_id)
    return icon and f"data:{icon.media_type};base64,{base64.b64encode(icon.image).decode()}"


def _checked_return_url(url: str) -> str:
    """Validate a return URL. It is not normalized, since connect links must match it exactly."""
    with at_field("return_urls"):
        parsed = parse_url(url)
    if urlsplit(url).scheme != "https" and not (
        parsed.scheme == "http" and parsed.host in LOOPBACK_NAMES
    ):
        fault = "must start with https://, unless it is on localhost"
    elif "#" in url or "*" in url:
        fault = "is matched exactly, so it cannot hold # or *"
    elif len(url) > LONGEST_RETURN_URL or not url.isascii():
        fault = f"can have at most {LONGEST_RETURN_URL} characters, all of them ASCII"
    else:
        return url
    raise Problem(f"A return address {fault}.", field="return_urls")
