"""Render Jinja templates, with the shared `ui` macros and the filters that they need."""

import asyncio
import sys
import zlib
from collections.abc import Mapping
from contextlib import suppress
from contextvars import ContextVar
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import jinja2
import msgspec
from jinja2.bccache import Bucket
from jinja2.runtime import Macro
from markupsafe import Markup

from trunkline import channels
from trunkline.connectors import catalog
from trunkline.fairness import take_turn
from trunkline.policy import Surface
from trunkline.web import assets
from trunkline.wording import counted

# Each chat channel keeps the template of its setup steps beside its code.
FOLDERS = (assets.ROOT / "templates", assets.ROOT / "pages", Path(channels.__file__).parent)
HUES = 8
PAUSE_SECONDS = 0.02

# The page being rendered. Macros are shared between requests, so they read it from this variable.
_page: ContextVar[object] = ContextVar("page")


def render(template: str, page: object, values: Mapping[str, Any]) -> str:
    token = _page.set(page)
    try:
        found = environment().get_template(template)
        return found.render(values, page=page, own_assets=assets.beside(template))
    finally:
        _page.reset(token)


async def compile_ahead() -> None:
    """Compile every template before its first use, pausing between them to let calls run."""
    jinja = environment()
    for name in _names():
        await asyncio.sleep(PAUSE_SECONDS)
        await take_turn()
        jinja.get_template(name)


@cache
def _names() -> list[str]:
    return environment().list_templates(["html"])


class CompiledTemplates(jinja2.FileSystemBytecodeCache):
    """Caches compiled templates in `__pycache__`, unless Python's own bytecode cache is off."""

    def __init__(self, folder: Path) -> None:
        super().__init__(str(folder), "template-%s.cache")
        # What a template compiles to also depends on Jinja, and on the options in this file.
        self._compiler = version("jinja2") + Path(__file__).read_text("utf-8")

    def get_source_checksum(self, source: str) -> str:
        return super().get_source_checksum(self._compiler + source)

    def dump_bytecode(self, bucket: Bucket) -> None:
        if not sys.dont_write_bytecode:
            with suppress(OSError):  # an installation may be read-only
                super().dump_bytecode(bucket)


@cache
def environment() -> jinja2.Environment:
    jinja = jinja2.Environment(
        loader=jinja2.FileSystemLoader(FOLDERS),
        bytecode_cache=CompiledTemplates(assets.ROOT / "__pycache__"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
        extensions=["jinja2.ext.do"],
    )
    jinja.filters.update(
        attributes=attributes,
        hue=lambda name: zlib.crc32(name.encode()) % HUES,
        number="{:,}".format,
        options=lambda things: [(thing.id, thing.name) for thing in things],
        plural=counted,
        utc=lambda seconds: datetime.fromtimestamp(seconds, UTC),
    )
    ui = SimpleNamespace()
    jinja.globals.update(CHANNELS=channels.CHANNELS, Surface=Surface, logo_url=catalog.logo_url)
    jinja.globals.update(ui=ui, asset=assets.url, current_page=_page.get, UNSET=msgspec.UNSET)
    for path in (assets.ROOT / "templates" / "ui").glob("*.html"):
        exported = vars(jinja.get_template(f"ui/{path.name}").module)
        vars(ui).update({name: it for name, it in exported.items() if isinstance(it, Macro)})
    return jinja


def attributes(values: Mapping[str, object]) -> Markup:
    """Render HTML attributes. `data_x=True` gives `data-x`; None and False are skipped."""
    return Markup().join(
        Markup(' {}="{}"').format(name.replace("_", "-"), "" if value is True else value)
        for name, value in values.items()
        if value is not None and value is not False
    )
