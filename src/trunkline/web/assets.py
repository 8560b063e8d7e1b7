"""Style sheets, scripts and images, served under a hash of their content."""

import hashlib
from functools import cache
from pathlib import Path, PurePosixPath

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
    """One hash for all files, so that modules can import each other by relative path."""
    return hashlib.sha256(repr(files()).encode()).hexdigest()[:12]


def url(path: str) -> str:
    if path not in files():
        raise LookupError(f"There is no asset {path}")
    return f"/assets/{version()}/{path}"


@cache
def beside(template: str) -> list[str]:
    """The files of a page: those named after its folder, then those named after its template."""
    path = PurePosixPath("pages", template)
    stems = dict.fromkeys([path.parent / path.parent.name, path.with_suffix("")])
    names = [f"{stem}{suffix}" for stem in stems for suffix in (".css", ".js")]
    return [url(name) for name in names if name in files()]
