"""Configuration: the environment variables, and the settings that are stored in the database."""

import os
import re
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, TypeVar

import msgspec
import msgspec.inspect
from msgspec import Meta
from sqlalchemy import Column, Table, Text, select

from trunkline.egress import Egress, Network, clean_url, origin, parse_bypass, parse_internal_host
from trunkline.errors import Problem, at_field, suggestion
from trunkline.store import Cache, Tx, matching, metadata, sealed

# Every section is sealed whole, so no section has to remember which of its fields are secret.
sections = Table(
    "settings",
    metadata,
    Column("name", Text, primary_key=True),
    sealed("value"),
)


T = TypeVar("T")


DEFAULT_PORT = 8400
_CHAT_APP_VARIABLES = {
    "telegram": "TRUNKLINE_TELEGRAM_API_URL",
    "whatsapp": "TRUNKLINE_WHATSAPP_API_URL",
}


@dataclass(frozen=True)
class Environment:
    """The environment variables, which are needed before the database can be opened."""

    data_dir: Path
    database_url: str = field(repr=False)
    secret_key: str | None = field(default=None, repr=False)
    log_format: str = "text"
    metrics_token: str | None = field(default=None, repr=False)
    exports_traces: bool = False
    chat_app_apis: Mapping[str, str] = field(default_factory=dict)  # base URLs, by channel

    @property
    def key_file(self) -> Path:
        return self.data_dir / "secret.key"

    @classmethod
    def from_process(cls) -> "Environment":
        data_dir = Path(_variable("TRUNKLINE_DATA_DIR") or "~/.trunkline").expanduser().absolute()
        url = _variable("TRUNKLINE_DATABASE_URL") or f"sqlite:///{data_dir / 'trunkline.db'}"
        collectors = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
        return cls(
            data_dir,
            url,
            secret_key=_variable("TRUNKLINE_SECRET_KEY"),
            log_format=(_variable("TRUNKLINE_LOG_FORMAT") or "text").lower(),
            metrics_token=_variable("TRUNKLINE_METRICS_TOKEN"),
            exports_traces=any(map(_variable, collectors)),
            chat_app_apis=_chat_app_apis(),
        )

    def make_data_dir(self) -> None:
        try:
            self.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise Problem(
                f"The data folder {self.data_dir} cannot be made: {error.strerror}. "
                "Set TRUNKLINE_DATA_DIR to a folder that you can write to."
            ) from None


def variable(environment: Mapping[str, str], name: str, default: str) -> str:
    """Return a variable's value, or else the content of the file that `<name>_FILE` names.

    A missing or empty file is an error: falling back could mean a new key or an empty database.
    """
    if not (path := environment.get(f"{name}_FILE", "").strip()):
        return environment.get(name, default)
    if environment.get(name, "").strip():
        raise Problem(f"Set {name} or {name}_FILE, not both.")
    try:
        content = Path(path).expanduser().read_text("utf-8-sig").strip()
    except (OSError, UnicodeError) as error:
        why = getattr(error, "strerror", "It is not UTF-8 text")
        raise Problem(f"{name}_FILE names {path}, which cannot be read: {why}.") from None
    if not content:
        raise Problem(f"{name}_FILE names {path}, which is empty.")
    return content


_VALUES = select(sections.c.value)


class Section(Generic[T]):
    """A named, typed group of stored settings. A feature declares its own, such as the model's."""

    def __init__(self, name: str, shape: type[T]) -> None:
        self._name = name
        self._shape = shape
        self.scope = f"settings:{name}"

    def read(self, tx: Tx) -> T | None:
        sealed = matching(tx, _VALUES, name=self._name).scalar()
        return tx.vault.open(sections.c.value, self._name, sealed, self._shape) if sealed else None

    def cached(self, cache: Cache) -> Awaitable[T | None]:
        return cache.get(self.scope, self.read)

    def write(self, tx: Tx, value: T) -> None:
        sealed = tx.vault.seal(sections.c.value, self._name, value)
        tx.upsert(sections, name=self._name, value=sealed)
        tx.touch(self.scope)

    def clear(self, tx: Tx) -> None:
        tx.execute(sections.delete().where(sections.c.name == self._name))
        tx.touch(self.scope)


class Settings(msgspec.Struct, frozen=True, kw_only=True, dict=True):
    """The system settings, which apply to the whole installation."""

    public_url: str = f"http://127.0.0.1:{DEFAULT_PORT}"
    providers_can_reach_us: bool = True
    connectors_enabled: bool = True
    custom_connectors: Literal["off", "admins", "everyone"] = "admins"
    registry_url: str | None = None
    client_metadata_documents: Literal["auto", "on", "off"] = "auto"
    internal_hosts: tuple[str, ...] = ()
    company_domains: tuple[str, ...] = ()
    allowed_clients: tuple[str, ...] = ()  # empty allows any
    proxy: str | None = None
    proxy_bypass: tuple[str, ...] = ()
    ca_certificates: str | None = None
    scripts: bool = False
    suggested_questions: tuple[str, ...] = ()
    tool_search_above: Annotated[int, Meta(ge=0, le=1_000_000)] = 40
    longest_answer: Annotated[int, Meta(ge=100, le=100_000_000)] = 100_000
    approval_minutes: Annotated[float, Meta(gt=0, le=10_080)] = 5
    calls_per_minute: Annotated[int, Meta(ge=1, le=1_000_000_000_000)] = 600
    activity_days: Annotated[int, Meta(ge=1, le=36_500)] = 90
    event_days: Annotated[int, Meta(ge=1, le=36_500)] = 30
    conversation_days: Annotated[int, Meta(ge=0, le=36_500)] = 0  # 0 keeps them

    @cached_property
    def network(self) -> Network:
        return Network(self.internal_hosts, self.proxy, self.ca_certificates, self.proxy_bypass)


SETTING_TYPES = {field.name: field.type for field in msgspec.structs.fields(Settings)}

# Only what an admin chose is stored, so a default can improve in a later release.
_chosen = Section("system", dict[str, Any])
SCOPE = _chosen.scope
_served_url = Section("served_url", str)


# Loads the latest settings and applies their proxy and CA. Await it before any outbound request.
Latest = Callable[[], Awaitable[Settings]]


def read(tx: Tx) -> Settings:
    served = _served_url.read(tx)
    return msgspec.convert(({"public_url": served} if served else {}) | chosen(tx), Settings)


def current(cache: Cache) -> Awaitable[Settings]:
    return cache.get(_chosen.scope, read)


async def follow(cache: Cache, egress: Egress) -> Settings:
    """Load the current settings, and apply their proxy and CA to outbound requests."""
    while True:
        revision = cache.revision
        system = await current(cache)
        if cache.revision == revision:  # or else retry: stale settings could restore an old proxy
            egress.configure(system.network)
            return system


async def follow_latest(cache: Cache, egress: Egress) -> Settings:
    """Refresh the cache, then load the settings and apply them to outbound requests."""
    await cache.refresh()
    return await follow(cache, egress)


def chosen(tx: Tx) -> dict[str, Any]:
    """Return the settings that an admin has set, without those left at their default."""
    return _chosen.read(tx) or {}


def update(tx: Tx, changes: Mapping[str, Any]) -> list[str]:
    """Store the changes, and return the names that changed. None or "" restores a default."""
    tx.lock(_chosen.scope)
    before = chosen(tx)
    after = {
        name: value for name, value in (before | checked(changes)).items() if value is not None
    }
    changed = sorted(name for name in before | after if before.get(name) != after.get(name))
    if changed:
        _chosen.write(tx, after)
    return changed


def preview(settings: Settings, changes: Mapping[str, Any]) -> Settings:
    """Return the settings as they would be after `update`, without storing anything."""
    merged = msgspec.to_builtins(settings) | checked(changes)
    return msgspec.convert({k: v for k, v in merged.items() if v is not None}, Settings)


def note_served_url(tx: Tx, url: str) -> None:
    """Record the address being served, which is the default for `public_url`."""
    _served_url.write(tx, url)
    tx.touch(_chosen.scope)


def checked(changes: Mapping[str, Any]) -> dict[str, Any]:
    """Validate and normalize changes. The error's `field` names the setting at fault."""
    values = {}
    for name, value in changes.items():
        with at_field(name):
            values[name] = _checked_value(name, value.strip() if isinstance(value, str) else value)
    return values


def clean_domain(text: str) -> str:
    """Read a domain as people type it: `Example.com`, `@example.com` or `https://example.com/`."""
    domain = text.strip().lower().rpartition("://")[2].lstrip("@*.").rstrip("/.")
    labels = domain.split(".")
    if len(labels) < 2 or not all(label.replace("-", "").isalnum() for label in labels):
        raise Problem(f"{text[:100]!r} is not a domain such as example.com.", field="domains")
    return domain


def _clean_client(text: str) -> str:
    """Read an entry of `allowed_clients`: a document's URL, a host, a scheme or a keyword."""
    scheme, separator, rest = text.strip().rpartition("://")
    host, _, path = rest.partition("/")
    if separator and scheme.lower() not in ("http", "https"):
        return f"{scheme.lower()}://"
    if re.fullmatch(r"(localhost|127\.0\.0\.1|\[::1\])(:\d+)?", host, re.I):
        return "localhost"
    if path:
        return f"https://{host.lower()}/{path}"
    if "*" in host:
        raise Problem("allowed_clients takes whole hosts, with no *.")
    return "registered" if host.lower() == "registered" else clean_domain(host)


def _clean_questions(lines: tuple[str, ...]) -> list[str]:
    questions = list(dict.fromkeys(" ".join(line.split()) for line in lines if line.strip()))
    if len(questions) > 6 or any(len(question) > 100 for question in questions):
        raise Problem("Suggest at most 6 questions, of at most 100 characters each.")
    return questions


_LISTS = {
    "allowed_clients": _clean_client,
    "internal_hosts": parse_internal_host,
    "company_domains": clean_domain,
    "proxy_bypass": parse_bypass,
}


def _variable(name: str) -> str | None:
    """Read an environment variable, or the file that its `_FILE` twin names."""
    return variable(os.environ, name, "").strip() or None


def _chat_app_apis() -> dict[str, str]:
    """Read the addresses that replace the chat apps' own.

    These are environment variables and not stored settings, because whoever controls such an
    address can send messages as any linked person.
    """
    found = {}
    for app, name in _CHAT_APP_VARIABLES.items():
        if url := _variable(name):
            try:
                found[app] = clean_url(url).rstrip("/")
            except Problem as problem:
                raise Problem(f"{name} cannot be used. {problem.message}") from None
    return found


def _checked_value(name: str, value: Any) -> Any:
    if name not in SETTING_TYPES:
        hint = suggestion(name, SETTING_TYPES, f"They are: {', '.join(SETTING_TYPES)}.")
        raise Problem(f"There is no setting called {name}. {hint}")
    if value is None or value == "":
        return None
    if name in _LISTS and isinstance(value, str):
        value = value.replace(",", " ").replace(";", " ").split()
    if name == "suggested_questions" and isinstance(value, str):
        value = value.splitlines()
    if name == "client_metadata_documents":  # YAML reads a bare on or off as a boolean
        value = ("off", "on")[value] if isinstance(value, bool) else str(value).lower()
        if value not in ("auto", "on", "off"):
            raise Problem("client_metadata_documents must be auto, on or off.")
    if name == "custom_connectors":
        value = "off" if value is False else str(value).lower()
        if value not in ("off", "admins", "everyone"):
            raise Problem("custom_connectors must be off, admins or everyone.")
    try:
        value = msgspec.convert(value, SETTING_TYPES[name], strict=False)
    except msgspec.ValidationError:
        raise Problem(f"{name} must be {_expected(SETTING_TYPES[name])}.") from None
    if name in _LISTS:
        return list(dict.fromkeys(_LISTS[name](item) for item in value if item.strip()))
    if name == "suggested_questions":
        return _clean_questions(value)
    if name in ("proxy", "ca_certificates"):
        Network(**{name: value}).check()
    if name == "registry_url":  # people paste the API's own path too
        return re.sub(r"(/v0(\.1)?(/servers)?)?/?$", "", clean_url(value).partition("?")[0])
    return _bare_origin(value) if name == "public_url" else value


def _expected(setting_type: Any) -> str:
    match msgspec.inspect.type_info(setting_type):
        case msgspec.inspect.BoolType():
            return "true or false"
        case msgspec.inspect.IntType(ge=least, le=most):
            return f"a whole number from {least} to {most}, in digits only"
        case msgspec.inspect.FloatType(le=most):
            return f"a number above 0 and up to {most:g}, with a point for decimals"
        case msgspec.inspect.VarTupleType():
            return "a list of text"
    return "text"


def _bare_origin(text: str) -> str:
    url = clean_url(text)
    if url.rstrip("/") != origin(url):
        raise Problem(f"public_url cannot have a path. Give Trunkline a host, as in {origin(url)}.")
    return origin(url)
