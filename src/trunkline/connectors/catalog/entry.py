"""One provider's hosted MCP server, as the catalog describes it."""

from datetime import date
from typing import Literal

from trunkline.connectors.catalog.corrections import ToolCorrections
from trunkline.connectors.catalog.oauth_facts import OAuthFacts
from trunkline.connectors.catalog.record import Address, Record, Text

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


class Remedy(Record, frozen=True, kw_only=True):
    """What to do about a failure whose error code or text contains one of `match`."""

    match: tuple[Text, ...]
    text: Text
    who: Literal["admin", "person", "provider_admin"]


class Entry(Record, frozen=True, kw_only=True):
    id: str
    name: Text
    category: Category
    description: Text
    url: Address
    url_help: Text | None = None
    """Set where some customers need another address than `url`: which ones, and what to enter."""
    checked: date
    """When these facts were collected."""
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

    def remedy_for(self, error_text: str) -> Remedy | None:
        """The first remedy that fits an error code or message, whatever its letter case."""
        text = error_text.casefold()
        for remedy in self.remedies:
            if any(phrase.casefold() in text for phrase in remedy.match):
                return remedy
        return None
