"""The fields of a catalog entry, with one for each way in which a provider departs from OAuth."""

import re
from datetime import date
from fnmatch import fnmatchcase
from typing import Annotated, Literal

import msgspec
from msgspec import field

from trunkline.connectors.catalog.variables import PLACEHOLDER, Variable, origin_pattern

Address = Annotated[str, msgspec.Meta(pattern=r"^https://[a-z0-9.-]+(/\S*)?\Z")]
Template = Annotated[str, msgspec.Meta(pattern=r"^https://[a-z0-9.{}-]+(/\S*)?\Z")]
Endpoint = Literal["authorization_endpoint", "token_endpoint", "resource"]
Text = Annotated[str, msgspec.Meta(min_length=1)]

Correction = Literal["reads", "changes", "destructive"]

AuthKind = Literal["oauth", "token", "shared", "none"]
Category = Literal[
    "Analytics",
    "Automation",
    "Calendar and meetings",
    "Chat",
    "Cloud",
    "Databases",
    "Design",
    "Developer tools",
    "Documents",
    "Email",
    "Files",
    "Finance and payments",
    "Marketing",
    "Monitoring",
    "Projects and tasks",
    "Recruiting",
    "Reference",
    "Sales and CRM",
    "Support",
    "Web search",
    "Websites",
]


class Record(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A part of an entry: immutable because entries are cached, and strict to catch typos."""


class ToolCorrections(Record, frozen=True, kw_only=True):
    """Overrides of the server's labels, by tool name or glob. The strictest match counts."""

    reads: tuple[Text, ...] = ()
    changes: tuple[Text, ...] = ()
    destructive: tuple[Text, ...] = ()
    locked: tuple[Text, ...] = ()
    """Tools that send a message or run arbitrary operations. A lock also makes a tool Changes."""

    def __post_init__(self) -> None:
        # A pattern would turn on, without review, any tool that the provider later adds under a
        # matching name.
        if any(wildcard in name for name in self.reads for wildcard in "*?["):
            raise ValueError("reads takes exact tool names, not patterns")

    def correction(self, name: str) -> Correction | None:
        """Return the class that overrides the server's label, or None to go by that label."""
        if _matches(name, self.destructive):
            return "destructive"
        if self.locks(name) or _matches(name, self.changes):
            return "changes"
        return "reads" if name in self.reads else None

    def locks(self, name: str) -> bool:
        return _matches(name, self.locked)


class AccountLookup(Record, frozen=True, kw_only=True):
    """Where to learn whose account was connected: an address that takes the token, or a tool."""

    url: Address | None = None
    method: Literal["GET", "POST"] = "GET"
    tool: Text | None = None
    arguments: dict[str, str] = field(default_factory=dict)
    scopes: tuple[Text, ...] = ()
    paths: tuple[Text, ...]
    """Dotted paths into the JSON answer, best first. A number picks an item of a list."""

    def __post_init__(self) -> None:
        if (self.url is None) == (self.tool is None):
            raise ValueError("an account lookup has either a url or a tool")

    def name_in(self, answer: object) -> str | None:
        """Find the account's name in a decoded answer. Returns None if it has another shape."""
        for path in self.paths:
            value = _follow(answer, path)
            if isinstance(value, str) and value.strip():
                return value.strip()
        return None


class RedirectRules(Record, frozen=True, kw_only=True):
    """What a provider demands of a redirect URI. By default: https, or http on loopback."""

    loopback_http: bool = True
    public_domain: bool = False
    """IP addresses and names that only a company network knows are refused, loopback aside."""
    approval: Text | None = None
    """Set where the provider has to allow each host: the sentence that says how."""
    loopback_approved: bool = False


class OAuthFacts(Record, frozen=True, kw_only=True):
    """How a provider's OAuth works. A field left as None is discovered from the server."""

    registration: Literal["automatic", "allowlisted", "manual"] = "automatic"
    """`manual`: an admin registers a client. `allowlisted`: automatic, for approved hosts only."""
    issuer: Address | None = None
    issuer_varies: bool = False
    """The provider's metadata does not reliably name the issuer that it was fetched from."""
    resource: Address | None = None
    resource_on_refresh: bool = True
    authorization_endpoint: Address | None = None
    token_endpoint: Address | None = None
    revocation_endpoint: Address | None = None
    """May hold `{client_id}`."""
    revocation_style: Literal["rfc7009", "token_only", "delete_json"] = "rfc7009"
    """`token_only`: POST `token` with no client credentials, and read `ok` in the answer.
    `delete_json`: DELETE, the client as HTTP Basic, and the body `{"access_token": ...}`."""
    revokes_per_user: bool = False
    """Revoking one token may end every sign-in of that account with the same client."""
    token_auth_method: Literal["none", "client_secret_post", "client_secret_basic"] | None = None
    scopes_read: tuple[Text, ...] | None = None
    """None follows the server's suggestion; an empty list sends no scope."""
    scopes_write: tuple[Text, ...] = ()
    additional_scopes: tuple[Text, ...] = ()
    """To ask for on top of what the server suggests, where `scopes_read` is None."""
    authorize_params: dict[str, str] = field(default_factory=dict)
    token_params: dict[str, str] = field(default_factory=dict)
    assume_pkce_support: bool = False
    token_nested_under: Text | None = None
    """The key of a token reply to look under when there is no `access_token` at the top."""
    refused_grant_errors: tuple[Text, ...] = ()
    """The provider's own words for `invalid_grant`. They may arrive with HTTP 200."""
    redirect: RedirectRules = RedirectRules()
    account: AccountLookup | None = None

    def __post_init__(self) -> None:
        if "resource" in self.authorize_params | self.token_params:
            raise ValueError("resource is a field of its own, not an extra parameter")
        if self.scopes_write and self.scopes_read is None:
            raise ValueError("scopes_write needs scopes_read")

    @property
    def needs_client(self) -> bool:
        """Whether an admin must register a client at the provider and enter it."""
        return self.registration == "manual"

    def scopes(self, *, allow_changes: bool) -> tuple[str, ...] | None:
        """Return all scopes to request, the account lookup's too. None leaves it to the server."""
        if self.scopes_read is None:
            return None
        for_changes = self.scopes_write if allow_changes else ()
        for_account = self.account.scopes if self.account else ()
        return tuple(dict.fromkeys(self.scopes_read + for_changes + for_account))


class Remedy(Record, frozen=True, kw_only=True):
    """What to do about a failure whose error code or text contains one of `match`."""

    match: tuple[Text, ...]
    text: Text
    who: Literal["admin", "person", "provider_admin"]


class Entry(Record, frozen=True, kw_only=True):
    """One provider's hosted MCP server."""

    id: str
    name: Text
    category: Category
    description: Text
    url: Template
    variables: dict[str, Variable] = field(default_factory=dict)
    """What an admin is asked for. `url`, `headers` and `endpoints` name them in braces."""
    headers: dict[str, Text] = field(default_factory=dict)
    endpoints: dict[Endpoint, Text] = field(default_factory=dict)
    """OAuth settings that differ by customer. They are saved as if the admin had entered them."""
    self_hosted: bool = False
    """The host is the customer's own, so it is not trusted with the shared redirect URI."""
    logo: Text | None = None
    """Its slug in Simple Icons. Check the icon's source, because brands share names."""
    rank: int | None = None
    """Its place among the most used services, from 1. An estimate, not a measurement."""
    url_help: Text | None = None
    """Set where some customers need another address than `url`: which ones, and what to enter."""
    checked: date
    """When these facts were collected."""
    tools_from: Literal["source", "vendor", "others"] | None = None
    """The best evidence for `tools`: the server's source, the vendor's documentation or plugins,
    or tool lists that others published."""
    auth: AuthKind
    alternatives: tuple[AuthKind, ...] = ()
    header: Text | None = None
    """The header that takes a token or key, where that is not a bearer."""
    header_prefix: str = ""
    """What goes before the token in `header`."""
    token_help: Text | None = None
    open_web: bool = False
    service_hosts: tuple[Text, ...] = ()
    """Where the service's own links lead, if not to the site that `url` is under."""
    client_group: Text | None = None
    """Entries of one group can use the same registered OAuth client."""
    steps: tuple[Text, ...] = ()
    notes: tuple[Text, ...] = ()
    unconfirmed: tuple[Text, ...] = ()
    """Facts that the vendor's own pages did not confirm."""
    remedies: tuple[Remedy, ...] = ()
    tools: ToolCorrections = ToolCorrections()
    oauth: OAuthFacts | None = None

    def __post_init__(self) -> None:
        kinds = {self.auth, *self.alternatives}
        if self.auth in self.alternatives:
            raise ValueError("alternatives repeats auth")
        if ("oauth" in kinds) != (self.oauth is not None):
            raise ValueError("an entry has an [oauth] table if and only if it can use OAuth")
        if kinds & {"token", "shared"} and not self.token_help:
            raise ValueError("an entry that takes a token or key needs token_help")
        if self.header_prefix and not self.header:
            raise ValueError("header_prefix needs header")
        if self.oauth and self.oauth.needs_client and not self.steps:
            raise ValueError("an entry whose client is registered by hand needs steps")
        templates = " ".join([self.url, *self.headers.values(), *self.endpoints.values()])
        if set(PLACEHOLDER.findall(templates)) != set(self.variables):
            raise ValueError("variables must be exactly those that the templates name")
        if not all(self.variables[n].pattern for n in PLACEHOLDER.findall(self.url.split("/")[2])):
            raise ValueError("a variable in the host needs a pattern")

    def is_at(self, origin: str) -> bool:
        """Tell whether the entry's address has this origin, for some values of its variables."""
        return bool(re.fullmatch(origin_pattern(self.url, self.variables), origin))

    def is_hosted_at(self, origin: str) -> bool:
        """Tell whether this origin is the provider's own."""
        return not self.self_hosted and self.is_at(origin)

    def remedy_for(self, error_text: str) -> Remedy | None:
        """Return the first remedy that fits an error code or message, ignoring case."""
        text = error_text.casefold()
        for remedy in self.remedies:
            if any(phrase.casefold() in text for phrase in remedy.match):
                return remedy
        return None


def _matches(name: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def _follow(value: object, path: str) -> object:
    for key in path.split("."):
        if isinstance(value, dict):
            value = value.get(key)
        elif isinstance(value, list) and key.isdigit() and int(key) < len(value):
            value = value[int(key)]
        else:
            return None
    return value
