"""How a provider's OAuth works, with a field for each way in which it departs from the standard."""

from typing import Literal

from msgspec import field

from trunkline.connectors.catalog.record import Address, Record, Text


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
        """The account's name in a decoded answer, or None if the answer has another shape."""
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
    """A field left as None is discovered from the server."""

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
        """Everything to ask for, the account lookup's scopes too. None leaves it to the server."""
        if self.scopes_read is None:
            return None
        for_changes = self.scopes_write if allow_changes else ()
        for_account = self.account.scopes if self.account else ()
        return tuple(dict.fromkeys(self.scopes_read + for_changes + for_account))


def _follow(value: object, path: str) -> object:
    for key in path.split("."):
        if isinstance(value, dict):
            value = value.get(key)
        elif isinstance(value, list) and key.isdigit() and int(key) < len(value):
            value = value[int(key)]
        else:
            return None
    return value
