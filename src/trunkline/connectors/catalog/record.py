"""What every part of a catalog entry is built on."""

from typing import Annotated

import msgspec

Address = Annotated[str, msgspec.Meta(pattern=r"^https://[a-z0-9.-]+(/\S*)?\Z")]
Text = Annotated[str, msgspec.Meta(min_length=1)]


class Record(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Immutable because entries are cached; strict so that a misspelt field cannot pass unseen."""
