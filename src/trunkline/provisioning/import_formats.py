"""Read the MCP servers in a file of Claude, Codex, Cursor, Gemini, VS Code, LibreChat or LiteLLM.

Each entry becomes a `Server`, in Trunkline's terms. Whatever cannot be carried over is listed in
its `obstacles`. The admin supplies placeholders' values, which are never read from Trunkline's own
environment.
"""

import base64
import json
import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from msgspec.structs import replace

from trunkline.connectors import Auth, AuthKind
from trunkline.connectors.auth import RESERVED_HEADER
from trunkline.connectors.drafts import LONGEST_TIMEOUT
from trunkline.connectors.tool_rules import ALL_TOOLS, ToolNames
from trunkline.errors import Problem
from trunkline.provisioning.documents import Document
from trunkline.provisioning.stdio_bridge import Program
from trunkline.provisioning.validation import TRUTH

# ${NAME}, ${env:NAME}, ${input:id} and ${NAME:-default}; and LiteLLM's os.environ/NAME.
PLACEHOLDER = re.compile(
    r"\$\{(?:env:|input:)?(?P<name>[^${}]{1,200}?)(?::-(?P<default>[^${}]*))?\}"
    r"|^os\.environ/(?P<variable>\w{1,200})$"
)
# Gemini also takes $NAME. Only a whole word in capitals counts, since a key may hold a $.
BARE_VARIABLE = re.compile(r"(?<![^\s=/:])\$([A-Z_][A-Z0-9_]{1,199})(?![^\s&/:])")
WELL_KNOWN = re.compile(r"/\.well-known/(oauth-authorization-server|openid-configuration)")
MOST_SERVERS = 1000
SERVER_LISTS = ("mcpservers", "servers", "mcp.servers")
WRAPPER = re.compile(r"(?:^|[/\\])mcp-remote(?:@[\w.^~-]+|\.cmd|\.exe)?$")
ADDRESS = re.compile(r"\w+://|\$\{")
STDIO_KEYS = ("command", "type", "transport")
WRAPPER_OPTIONS = (
    "--header",
    "--resource",
    "--ignore-tool",
    "--static-oauth-client-info",
    "--static-oauth-client-metadata",
)
# LibreChat fills these for each person: with a key that they enter, or with facts about them.
PER_PERSON = re.compile(r"\{\{[^{}]+\}\}")
OWN_TOKEN = re.compile(r"(bearer\s+)?\{\{(?!\s*LIBRECHAT_)[^{}]+\}\}", re.I)
# LiteLLM takes a key with or without its scheme in front.
SCHEME_TWICE = re.compile(r"^(bearer|basic|token) (?=\1\s+\S)", re.I)
THEIR_TOKEN = "{{token}}"
AUTHORIZATION = "Authorization"
# The header, and what precedes the key in it, for LiteLLM's auth types and LibreChat's.
SCHEMES = {
    "bearer_token": (AUTHORIZATION, "Bearer "),
    "bearer": (AUTHORIZATION, "Bearer "),
    "basic": (AUTHORIZATION, "Basic "),
    "token": (AUTHORIZATION, "token "),
    "authorization": (AUTHORIZATION, ""),
    "api_key": ("X-API-Key", ""),
    "custom": ("X-Api-Key", ""),
}
OAUTH_FIELDS = {
    "client_id": ("client_id",),
    "client_secret": ("client_secret",),
    "issuer": ("issuer",),
    "authorization_endpoint": ("authorization_url",),
    "token_endpoint": ("token_url",),
    "registration_endpoint": ("registration_url",),
    "revocation_endpoint": ("revocation_endpoint",),
    "resource": ("resource", "upstream_resource"),
    "token_auth_method": ("token_endpoint_auth_method",),
}
NOT_CARRIED_OVER = {
    "headers_helper": "Its credential comes from a file or program (headersHelper). Enter it here.",
    "oauth_file": "Its OAuth client comes from a file or program. Enter it here.",
    "oauth_headers": "It sent oauth_headers at sign-in, which Trunkline does not. "
    "Turn it on if signing in works without.",
    "obo": "It exchanged each person's LibreChat sign-in (obo). Choose how it signs in.",
}
STDIO = (
    "It is a program (stdio), and Trunkline never starts programs. Run it as a service, with the "
    "arguments and variables that it has now, and enter its URL."
)


class Blank(NamedTuple):
    """A placeholder in the file, whose value the admin is asked for."""

    name: str
    prompt: str = ""
    default: str | None = None


def _expand(variables: Mapping[str, str], text: str) -> str:
    """Fill each `${NAME}` that the entry itself has a value for, and leave the rest."""
    return re.sub(r"\$\{(\w+)\}", lambda found: variables.get(found[1]) or found[0], text)


def _braced(text: str) -> str:
    return BARE_VARIABLE.sub(r"${\1}", text)


class Filler:
    """Fills one server's placeholders, and records which it found and which have no value."""

    def __init__(self, answers: Mapping[str, str], described: Mapping[str, Blank]) -> None:
        self.met: dict[str, Blank] = {}
        self.missing: dict[str, None] = {}
        self._answers = answers
        self._described = described

    def fill(self, text: str) -> str | None:
        """Return the text with its placeholders filled, or None if a value is missing."""
        complete = True

        def value(found: re.Match[str]) -> str:
            nonlocal complete
            name = (found["name"] or found["variable"]).strip()
            blank = self._described.get(name, Blank(name))
            if found["default"] is not None:
                blank = blank._replace(default=found["default"])
            self.met[name] = blank
            answer = self._answers.get(name, "").strip() or blank.default
            if answer is None:
                self.missing[name], complete = None, False
            return answer or ""

        filled = PLACEHOLDER.sub(value, _braced(text.strip()))
        return filled if complete else None


class Entry:
    """A mapping whose keys match in any spelling, so `a_b` also finds `aB` and `a-b`."""

    def __init__(self, data: Any) -> None:
        self.data: dict[str, Any] = data if isinstance(data, dict) else {}
        self._by_key = {_squashed(k): v for k, v in self.data.items() if v is not None}

    def __bool__(self) -> bool:
        return bool(self.data)

    def get(self, *keys: str) -> Any:
        return next((self._by_key[k] for k in map(_squashed, keys) if k in self._by_key), None)

    def part(self, *keys: str) -> "Entry":
        return Entry(self.get(*keys))

    def text(self, *keys: str) -> str:
        return _text(self.get(*keys), keys[0])

    def flag(self, *keys: str) -> bool | None:
        return TRUTH.get(self.text(*keys).lower())

    def texts(self, *keys: str) -> list[str] | None:
        value = self.get(*keys)
        if value is None:
            return None
        items = value if isinstance(value, list) else _text(value, keys[0]).split(",")
        return [text for item in items if (text := _text(item, keys[0]))]

    def pairs(self, *keys: str) -> dict[str, str]:
        value = self.get(*keys)
        if value and not isinstance(value, dict):
            raise Problem(f"Its {keys[0]} are not names with values.")
        return {name.strip(): _text(text, keys[0]) for name, text in (value or {}).items()}


def servers_in(document: Document) -> list[tuple[str, Entry]]:
    """Return each server in the file, with its key."""
    top = Entry(document.data)
    found: dict[str, tuple[str, Entry]] = {}  # a server that several projects have counts once
    for holder in _holders(top):
        switched_off = set(holder.texts("disabled_mcp_servers") or ())
        for key, data in (pair for name in SERVER_LISTS for pair in holder.part(name).data.items()):
            entry = Entry(Entry(data).data | ({"disabled": True} if key in switched_off else {}))
            found.setdefault(json.dumps([key, data], sort_keys=True), (key, entry))
            if len(found) > MOST_SERVERS:
                raise Problem(f"{document.name} has more than {MOST_SERVERS:,} servers. Split it.")
    if found:
        return list(found.values())
    if top.get("connectors", "people"):
        raise Problem(f"{document.name} is a Trunkline setup file. Use `trunkline apply` for it.")
    raise Problem(
        f"{document.name} has no MCP servers. They are looked for by name under mcpServers "
        "(Claude, Cursor, Gemini, LibreChat), servers (VS Code) and mcp_servers (Codex, LiteLLM)."
    )


def inputs_in(document: Document) -> dict[str, Blank]:
    """Return the inputs that VS Code would prompt for, by id."""
    listed = (holder.get("inputs") for holder in _holders(Entry(document.data)))
    described = (Entry(each) for inputs in listed if isinstance(inputs, list) for each in inputs)
    blanks = (
        Blank(each.text("id"), each.text("description")[:200], each.text("default") or None)
        for each in described
    )
    return {blank.name: blank for blank in blanks}


def _holders(top: Entry) -> Iterator[Entry]:
    """Yield each mapping that may hold servers. VS Code and Claude Code nest them."""
    yield top
    for settings in (top, top.part("settings"), top.part("customizations").part("vscode")):
        yield settings.part("mcp")
    yield from map(Entry, top.part("projects").data.values())


def _squashed(key: str) -> str:
    return re.sub(r"[\s_-]", "", key.lower())


def _text(value: Any, key: str) -> str:
    if isinstance(value, dict | list):
        raise Problem(f"Its {key} is not text.")
    return "" if value is None else str(value).replace("\xa0", " ").strip()


@dataclass
class Server:
    key: str
    name: str = ""
    description: str = ""
    url: str = ""
    openapi: str | None = None  # set for a REST API: its document's address, or "" if it has none
    auth: Auth | None = field(default=None, repr=False)  # None where the file names no credential
    timeout: float | None = None
    enabled: bool = True
    obstacles: list[str] = field(default_factory=list)  # why it cannot run as it is
    blanks: list[Blank] = field(default_factory=list)
    tools: ToolNames = ALL_TOOLS  # the tools that the file allows at all
    ignored: list[str] = field(default_factory=list)  # patterns from mcp-remote's --ignore-tool
    groups: list[str] = field(default_factory=list)
    everyone: bool = False
    program: Program | None = field(default=None, repr=False)  # of a stdio entry


def read_server(key: str, entry: Entry, filler: Filler) -> Server:
    """Read one entry. A malformed one gets an obstacle, and so is imported switched off."""
    server = Server(key)
    try:
        entry = _unwrap_mcp_remote(entry) or entry
        _read_access(server, entry)
        _read_description(server, entry)
        _read_address(server, entry, filler)
    except Problem as problem:
        server.obstacles.append(problem.message)
    server.blanks = list(filler.met.values())
    if filler.missing:
        server.obstacles.append(
            f"No value was given for {', '.join(filler.missing)}. Enter it in the connector's "
            "settings, or undo and import again with the value."
        )
    return server


def _read_access(server: Server, entry: Entry) -> None:
    server.tools = ToolNames()  # allow no tools if reading the lists below raises
    allowed = entry.texts("allowed_tools", "include_tools", "enabled_tools")
    blocked = entry.texts("disallowed_tools", "disabled_tools", "exclude_tools") or []
    # Limits on a tool's arguments are not imported. Treat such a tool as one that nobody had, so
    # that it comes up in the access review.
    blocked += entry.part("allowed_params").data
    server.ignored = entry.texts("ignored_tools") or []
    server.tools = ToolNames(frozenset(allowed)) if allowed else ALL_TOOLS
    if pinned := entry.part("pinned_tools").data:
        server.tools &= ToolNames(frozenset(pinned))
    server.tools &= ~ToolNames(frozenset(blocked))
    server.groups = entry.texts("access_groups") or []
    server.everyone = bool(entry.flag("allow_all_keys"))


def _read_description(server: Server, entry: Entry) -> None:
    server.name = entry.text("title")
    server.description = entry.text("description") or entry.part("mcp_info").text("description")
    server.enabled = not entry.flag("disabled") and entry.flag("enabled") is not False
    # Some products count milliseconds and others seconds. If it could be either, take seconds.
    if re.fullmatch(r"[1-9]\d{0,9}(\.\d+)?", timeout := entry.text("timeout", "tool_timeout_sec")):
        seconds = float(timeout) / (1000 if float(timeout) > LONGEST_TIMEOUT else 1)
        server.timeout = min(seconds, LONGEST_TIMEOUT)


def _read_address(server: Server, entry: Entry, filler: Filler) -> None:
    url = entry.text("url", "server_url", "http_url")
    if entry.text("type", "transport").lower() == "stdio" or (entry.get("command") and not url):
        server.program = _program(entry)
        raise Problem(STDIO)
    if entry.get("spec_path"):
        _read_spec_path(server, entry, filler)
    if not url:
        raise Problem("The entry has no url. Enter the server's address.")
    if PER_PERSON.search(url):
        raise Problem("Its address differs for each person. Enter one address for everyone.")
    server.url = filler.fill(url) or ""
    server.auth = _read_auth(entry, filler, server.obstacles)


def _program(entry: Entry) -> Program | None:
    command, given = entry.text("command"), entry.get("args")
    if not command:
        return None
    arguments = [_text(each, "args") for each in given] if isinstance(given, list) else []
    # Cursor takes a whole command line. With `args`, a space is part of the program's path.
    try:
        words = (
            [command] if isinstance(given, list) else shlex.split(f"{command} {entry.text('args')}")
        )
    except ValueError:
        raise Problem("Its command has a quote that is not closed.") from None
    passed = entry.get("env_vars")  # Codex's names of variables to pass on
    names = [name for name in passed if isinstance(name, str)] if isinstance(passed, list) else []
    return Program(list(map(_braced, words + arguments)), [*entry.pairs("env"), *names])


def _read_spec_path(server: Server, entry: Entry, filler: Filler) -> None:
    """Read the address of a REST API's document. A path on LiteLLM's own disk is never opened."""
    server.openapi = ""
    if (spec := filler.fill(entry.text("spec_path"))) is None:
        return
    if spec.lower().startswith(("https://", "http://")):
        server.openapi = spec
    else:
        server.obstacles.append(
            "Its OpenAPI document is a file (spec_path). Upload that on the Operations tab."
        )


def _unwrap_mcp_remote(entry: Entry) -> Entry | None:
    """Turn `npx mcp-remote URL --header ...` into an entry for that URL."""
    words = _words(entry)
    start = next((i for i, word in enumerate(words) if WRAPPER.search(word)), None)
    if start is None:
        return None
    rest = map(partial(_expand, entry.pairs("env")), words[start + 1 :])
    remote: dict[str, Any] = {"url": "", "headers": {}, "oauth": {}, "ignored_tools": []}
    for word in rest:
        option, joined, value = word.partition("=")
        if option in WRAPPER_OPTIONS:
            _read_option(remote, option, value if joined else next(rest, ""))
        elif ADDRESS.match(word) and not remote["url"]:
            remote["url"] = word
    return Entry({k: v for k, v in entry.data.items() if k.lower() not in STDIO_KEYS} | remote)


def _words(entry: Entry) -> list[str]:
    """Return the command's words, splitting any whole command line that names mcp-remote."""
    given = entry.get("args")
    arguments = entry.texts("args") if isinstance(given, list) else [entry.text("args")]
    words: list[str] = []
    for word in (entry.text("command"), *(arguments or ())):
        try:
            words += shlex.split(word) if re.search(r"mcp-remote\S*\s", word) else [word]
        except ValueError:
            raise Problem("Its command has a quote that is not closed.") from None
    return words


def _read_option(remote: dict[str, Any], option: str, value: str) -> None:
    match option:
        case "--header":
            name, _, text = value.partition(":")
            remote["headers"][name] = text
        case "--resource":
            remote["oauth"]["resource"] = value
        case "--ignore-tool":
            remote["ignored_tools"].append(value)
        case _:
            try:
                remote["oauth"] |= Entry(json.loads(value)).data
            except (ValueError, RecursionError):  # such as @file, which is never opened
                remote["oauth_file"] = True


def _read_auth(entry: Entry, filler: Filler, obstacles: list[str]) -> Auth | None:
    """Return how the entry authenticates, and add what cannot be kept to `obstacles`."""
    headers = _headers(entry, obstacles)
    personal = {name: value for name, value in headers.items() if PER_PERSON.search(value)}
    filled = {name: filler.fill(value) for name, value in headers.items() if name not in personal}
    # A header whose value is missing keeps its name, so that the admin need enter only the value.
    shared = {name: SCHEME_TWICE.sub("", text or "") for name, text in filled.items() if text != ""}
    auth = _oauth(entry, filler, obstacles)
    if auth is None and len(personal) == 1 and (auth := _own_token(*next(iter(personal.items())))):
        personal = {}
    if personal:
        obstacles.append(
            f"Each person sent their own {', '.join(personal)}, which Trunkline does not send. "
            "Choose how it signs in."
        )
    if auth and shared:
        taken = (auth.credential_header or "").lower()
        fixed = {name: value for name, value in shared.items() if name.lower() != taken}
        if fixed != shared:
            obstacles.append(
                f"It also sent a fixed {auth.credential_header} header, where each person's own "
                "token goes. Turn it on if the server works without."
            )
        auth = replace(auth, headers=fixed or None)
    obstacles += (cause for key, cause in NOT_CARRIED_OVER.items() if entry.get(key))
    is_bearer = headers.get(AUTHORIZATION, "").lower().startswith("bearer ")
    if not auth and is_bearer and shared == {AUTHORIZATION: ""}:
        return Auth(kind=AuthKind.SHARED, bearer="")
    return auth or _shared(shared)


def _headers(entry: Entry, obstacles: list[str]) -> dict[str, str]:
    headers = entry.pairs("headers", "http_headers") | _static_headers(entry)
    headers |= {name: f"${{{held}}}" for name, held in entry.pairs("env_http_headers").items()}
    if variable := entry.text("bearer_token_env_var"):
        headers[AUTHORIZATION] = f"Bearer ${{{variable}}}"
    for forwarded in entry.texts("extra_headers") or ():
        scheme = "Bearer " if forwarded.lower() == "authorization" else ""
        headers.setdefault(forwarded, scheme + THEIR_TOKEN)
    api_key = Entry(entry.get("api_key"))
    kind = (api_key.text("authorization_type") or entry.text("auth_type")).lower()
    key = api_key.text("key") or entry.text("authentication_token", "auth_value", "bearer_token")
    if api_key.text("source").lower() == "user":
        key = THEIR_TOKEN
    if key and (scheme_of := SCHEMES.get(kind or "bearer")):
        name, prefix = scheme_of
        # Rewrite os.environ/NAME as ${NAME}, since the former is not recognised after a prefix.
        key = re.sub(r"^os\.environ/(\w+)$", r"${\1}", key)
        own_name = api_key.text("custom_header") if kind == "custom" else ""
        headers[own_name or entry.text("upstream_token_header") or name] = prefix + key
    elif kind not in ("", "none", "oauth2"):
        obstacles.append("Its auth type has no key, or is not one that Trunkline has. Choose one.")
    return {name: value for name, value in headers.items() if not RESERVED_HEADER.fullmatch(name)}


def _static_headers(entry: Entry) -> dict[str, str]:
    """Return LiteLLM's `static_headers`, filled from the entry's own `env_vars`."""
    given = entry.get("env_vars")
    values = {
        each.text("name"): THEIR_TOKEN if each.text("scope") == "user" else each.text("value")
        for each in map(Entry, given if isinstance(given, list) else ())
    }
    return {name: _expand(values, text) for name, text in entry.pairs("static_headers").items()}


def _oauth(entry: Entry, filler: Filler, obstacles: list[str]) -> Auth | None:
    is_litellm = entry.text("auth_type").lower() == "oauth2"
    given = entry if is_litellm else entry.part("oauth") or entry.part("auth")
    if entry.get("scopes", "oauth_resource") and not is_litellm:  # Codex has these at the top
        beside = {"scopes": entry.get("scopes"), "resource": entry.get("oauth_resource")}
        given = Entry(beside | given.data)
    if not (given or entry.flag("requires_oauth")) or (
        given is not entry and given.flag("enabled") is False
    ):
        return None
    values = {name: filler.fill(given.text(*keys)) for name, keys in OAUTH_FIELDS.items()}
    fields: dict[str, Any] = {name: value for name, value in values.items() if value}
    if fields.get("resource") == "auto":  # LiteLLM's word for the server's own address
        del fields["resource"]
    if metadata_url := filler.fill(given.text("auth_server_metadata_url")):
        issuer, found = WELL_KNOWN.subn("", metadata_url, count=1)
        if found and "?" not in issuer:
            fields.setdefault("issuer", issuer)
        else:
            obstacles.append(
                "Its authServerMetadataUrl is not a well-known address. Enter the issuer or the "
                "endpoints that the document names."
            )
    if scopes := " ".join(given.texts("scopes", "scope") or ()).split():
        fields["scopes"] = tuple(scopes)
    if given.text("oauth2_flow").lower() == "client_credentials":
        fields["grant"] = "client_credentials"
    return Auth(kind=AuthKind.OAUTH, **fields)


def _own_token(header: str, value: str) -> Auth | None:
    found = OWN_TOKEN.fullmatch(value)
    if found and not found[1]:
        return Auth(kind=AuthKind.TOKEN, header=header)
    return Auth(kind=AuthKind.TOKEN) if found and header.lower() == "authorization" else None


def _shared(headers: dict[str, str]) -> Auth | None:
    for name, value in headers.items():
        scheme, _, secret = value.partition(" ")
        if name.lower() != "authorization":
            continue
        if scheme.lower() == "bearer" and len(headers) == 1 and secret.strip():
            return Auth(kind=AuthKind.SHARED, bearer=secret)
        if scheme.lower() == "basic" and ":" in secret:  # LiteLLM takes user:password as it is
            headers = headers | {name: f"Basic {base64.b64encode(secret.encode()).decode()}"}
    return Auth(kind=AuthKind.SHARED, headers=headers) if headers else None
