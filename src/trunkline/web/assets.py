"""Serve style sheets, scripts and images at URLs that contain a hash of their content."""

import hashlib
from functools import cache
from pathlib import Path, PurePosixPath

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

ROOT = Path(__file__).parent
MEDIA_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


@cache
def files() -> dict[str, bytes]:
    return {
        path.relative_to(ROOT).as_posix(): path.read_bytes()
        for path in sorted(ROOT.rglob("*"))
        if path.suffix in MEDIA_TYPES
    }


@cache
def version() -> str:
    """Return one hash for all the files, so that scripts can import each other by relative path."""
    return hashlib.sha256(repr(files()).encode()).hexdigest()[:12]


def url(path: str) -> str:
    if path not in files():
        raise LookupError(f"There is no asset {path}")
    return f"/assets/{version()}/{path}"


@cache
def beside(template: str) -> list[str]:
    """Return the URLs of a template's own CSS and JavaScript.

    These are the files named after its folder, followed by those named after the template.
    """
    path = PurePosixPath("pages", template)
    stems = dict.fromkeys([path.parent / path.parent.name, path.with_suffix("")])
    names = [f"{stem}{suffix}" for stem in stems for suffix in (".css", ".js")]
    return [url(name) for name in names if name in files()]


async def _serve(request: Request) -> Response:
    path = request.path_params["path"]
    if path not in files():
        raise HTTPException(404)
    # During an upgrade a node may be asked for another version. That answer must not be cached.
    is_ours = request.path_params["version"] == version()
    headers = {"cache-control": "public, max-age=31536000, immutable"} if is_ours else {}
    return Response(files()[path], 200, headers, MEDIA_TYPES[PurePosixPath(path).suffix])


# The only page route with no access check. It needs no database, so the error page still gets its
# styles during a database outage.
ROUTE = Route("/assets/{version}/{path:path}", _serve)
