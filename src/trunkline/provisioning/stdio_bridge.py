"""Generate a shell command and a Compose service that serve a stdio MCP server over HTTP.

Trunkline never starts a program, so the admin runs these. They contain no secret values: the
entry's environment variables, and any argument that looks like a key, appear only as variable
names.
"""

import re
import shlex
from collections.abc import Iterable, Sequence
from itertools import pairwise
from pathlib import PurePosixPath

import yaml
from msgspec import Struct

from trunkline.egress.urls import is_key

BRIDGE = "supergateway@4.0.0"
FIRST_PORT = 8001
WARNING = (
    "The bridge has no sign-in and listens on every interface, so let only Trunkline reach its "
    "port. The Compose service publishes none."
)
# `--stateful` starts a process per session, which isolates people from each other. Logging is off,
# because the bridge would log every result.
_OPTIONS = "--outputTransport streamableHttp --stateful --sessionTimeout 3600000 --logLevel none"
_PLACEHOLDER = re.compile(r"\$\{(?:env:|input:)?([^${}:]{1,200})(?::-[^${}]*)?\}")
_URL_WITH_SECRET = re.compile(r"\w+://(?:[^/@]*:[^/@]*@|[^?]*\?.*=)")
_WITH_UV = "FROM node:22\nCOPY --from=astral/uv:latest /uv /uvx /usr/local/bin/\n"


class Program(Struct, frozen=True):
    words: list[str]
    variables: list[str]


class Bridge(Struct, frozen=True):
    command: str
    url: str
    compose: str
    compose_url: str


def bridge(program: Program, connector_id: str, port: int) -> Bridge:
    variables = dict.fromkeys(map(_variable, program.variables))
    line = " ".join(_quoted(word, variables) for word in _without_keys(program.words))
    words = ["npx", "-y", BRIDGE, "--stdio", line, *_OPTIONS.split(), "--port", str(port)]
    required = [f'{name}="${{{name}:?}}"' for name in variables]
    name, runner = "mcp-" + connector_id.strip("_-"), PurePosixPath(program.words[0]).name
    service: dict[str, object] = (
        {"build": {"dockerfile_inline": _WITH_UV}}
        if runner in ("uv", "uvx")
        else {"image": "node:22"}
    )
    service |= {"command": [word.replace("$", "$$") for word in words], "init": True}
    if variables:
        service["environment"] = {name: f"${{{name}:?}}" for name in variables}
    service["restart"] = "unless-stopped"
    compose = yaml.safe_dump({name: service}, sort_keys=False, default_flow_style=None, width=1000)
    if program.words[0] not in ("npx", "uvx", "uv"):
        compose = "# Use an image that has both Node.js and this program.\n" + compose
    if any(word.startswith(("/", "./", "~")) for word in program.words[1:]):
        compose = "# Mount the paths that it names, under volumes.\n" + compose
    return Bridge(
        command=" ".join([*required, shlex.join(words)]),
        url=f"http://127.0.0.1:{port}/mcp",
        compose=compose.rstrip(),
        compose_url=f"http://{name}:{port}/mcp",
    )


def _without_keys(words: Sequence[str]) -> Iterable[str]:
    """Put a placeholder in place of each argument that looks like a key."""
    yield words[0]
    for number, (before, word) in enumerate(pairwise(words), 1):
        name, sign, value = word.partition("=")
        if _PLACEHOLDER.search(word):
            yield word
        elif _URL_WITH_SECRET.search(word):
            yield f"${{ARGUMENT_{number}}}"
        elif sign and is_key(name, value):
            yield f"{name}=${{{_variable(name)}}}"
        elif not word.startswith("-") and is_key(option := _option(before), word):
            yield f"${{{_variable(option) if option else f'ARGUMENT_{number}'}}}"
        else:
            yield word


def _option(word: str) -> str:
    return word if word.startswith("--") and "=" not in word else ""


def _quoted(word: str, variables: dict[str, None]) -> str:
    """Quote a word for the bridge's shell, turning placeholders into shell variables.

    Each variable's name is added to `variables`.
    """
    parts = []
    for index, part in enumerate(_PLACEHOLDER.split(word)):
        if index % 2:
            variables[_variable(part)] = None
            parts.append(f'"${{{_variable(part)}}}"')
        elif part:
            parts.append(shlex.quote(part))
    return "".join(parts) or "''"


def _variable(name: str) -> str:
    if re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
        return name
    fitted = re.sub(r"[^A-Z0-9]+", "_", name.upper()).strip("_")
    return fitted if fitted[:1].isalpha() else f"_{fitted}"
