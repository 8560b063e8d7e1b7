"""Fetch and store connectors' icons, so that no browser asks a third party for one."""

import base64
import binascii
import re
from collections.abc import Sequence
from typing import Any, NamedTuple
from urllib.parse import unquote_to_bytes

from sqlalchemy import select

from trunkline.connectors import connectors
from trunkline.connectors.connectors import Connector
from trunkline.connectors.tables import icons
from trunkline.egress import Egress
from trunkline.errors import Problem
from trunkline.store import Tx

LARGEST_ICON = 256 * 1024
MEDIA_TYPES = re.compile(r"image/(png|jpeg|gif|webp|svg\+xml|x-icon|vnd\.microsoft\.icon)")


class Icon(NamedTuple):
    """An image. An SVG can hold script, so serve it only with a policy that sandboxes it."""

    media_type: str
    image: bytes


async def fetch(egress: Egress, connector: Connector, offered: Sequence[Any]) -> Icon | None:
    """Fetch the first usable icon that the server names, or else its site's favicon."""
    sources = [icon.get("src") for icon in offered[:3] if isinstance(icon, dict)]
    for source in (*sources, f"{connector.origin}/favicon.ico"):
        try:
            icon = await _load(egress, connector, str(source))
        except (Problem, binascii.Error):
            continue
        if MEDIA_TYPES.fullmatch(icon.media_type) and 0 < len(icon.image) <= LARGEST_ICON:
            return icon
    return None


def keep(tx: Tx, connector_id: str, icon: Icon) -> None:
    if connectors.find(tx, connector_id):
        tx.upsert(icons, connector_id=connector_id, **icon._asdict())
        connectors.touch(tx, connector_id)


def read(tx: Tx, connector_id: str) -> Icon | None:
    """Return the catalog's logo for a connector, or else the icon that its server gave."""
    if (connector := connectors.find(tx, connector_id)) and connector.logo:
        return Icon("image/svg+xml", connector.logo.encode())
    row = tx.first(select(icons).filter_by(connector_id=connector_id))
    return Icon(row.media_type, row.image) if row else None


async def _load(egress: Egress, connector: Connector, source: str) -> Icon:
    if source.startswith("data:"):
        head, _, data = source.removeprefix("data:").partition(",")
        image = unquote_to_bytes(data)
        return Icon(head.split(";")[0], base64.b64decode(image) if "base64" in head else image)
    reach = egress.reach_named_by(connector.url, connector.reach)
    reply = await egress.fetch("GET", source, reach=reach, timeout=5, max_bytes=LARGEST_ICON)
    media_type = reply.headers.get("Content-Type", "").split(";")[0].strip().lower()
    return Icon(media_type, reply.body if reply.status == 200 else b"")
