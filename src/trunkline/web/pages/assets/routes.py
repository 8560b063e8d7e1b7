"""Serves the static files."""

from pathlib import PurePosixPath

from starlette.responses import Response

from trunkline.errors import NotFound
from trunkline.web import assets, public_router

router = public_router(csrf=False)


@router.get("/assets/{version}/{path:path}")
async def asset(version: str, path: str) -> Response:
    if path not in assets.files():
        raise NotFound("There is no such file.")
    # During an upgrade one node may be asked for another's version; that answer must not be kept.
    keep = "public, max-age=31536000, immutable" if version == assets.version() else "no-store"
    media_type = assets.MEDIA_TYPES[PurePosixPath(path).suffix]
    return Response(assets.files()[path], media_type=media_type, headers={"cache-control": keep})
