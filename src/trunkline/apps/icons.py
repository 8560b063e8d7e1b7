"""A connector's icon for those who have no sign-in, which its own address needs."""

import base64

from trunkline.connectors import icons
from trunkline.store import Tx


def inline_icon(tx: Tx, connector_id: str) -> str | None:
    icon = icons.read(tx, connector_id)
    return icon and f"data:{icon.media_type};base64,{base64.b64encode(icon.image).decode()}"
