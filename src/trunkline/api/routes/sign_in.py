"""How people sign in: the OpenID Connect provider, and links that set a password."""

from msgspec import Struct
from msgspec.structs import asdict

from trunkline.api.admission import AsPerson, Audience
from trunkline.api.routing import Router
from trunkline.api.shapes import Body, shown
from trunkline.errors import Forbidden, NotFound
from trunkline.identity.signin import admission, directory, invitations, oidc, provider

route = Router("Signing in", {"/admin": Audience.ADMIN})


class SignInProvider(Struct):
    """`redirect_uri` is what to register there. The client secret is never shown."""

    issuer: str
    name: str
    client_id: str
    domains: tuple[str, ...]
    groups_claim: str
    redirect_uri: str


class ProviderSetup(Body, frozen=True):
    """An empty `client_secret` keeps the saved one, unless the token endpoint is another.

    Left out, `groups_claim` is kept, or is `groups` at first. Empty, no groups are taken.
    """

    issuer: str
    client_id: str
    client_secret: str = ""
    name: str = ""
    domains: tuple[str, ...] = ()
    groups_claim: str | None = None


class PasswordLink(Struct):
    """It works once, and cannot be shown again."""

    url: str


@route("GET", "/sign-in-provider")
async def saved(by: AsPerson) -> SignInProvider:
    """The OpenID Connect provider."""
    found = await by.db.read(provider.saved.read)
    if found is None:
        raise NotFound("No sign-in provider is set.")
    redirect_uri = (await by.core.settings()).public_url + provider.CALLBACK_PATH
    return shown(SignInProvider, found, issuer=found.endpoints.issuer, redirect_uri=redirect_uri)


@route("PUT", "/sign-in-provider")
async def save(by: AsPerson, body: ProviderSetup) -> SignInProvider:
    """Read the provider's discovery document, and save it."""
    given = asdict(body)
    endpoints = await oidc.discover(by.core.egress, given.pop("issuer"))
    await by.db.write(provider.save, endpoints, **given)
    return await saved(by)


@route("DELETE", "/sign-in-provider")
async def remove(by: AsPerson) -> None:
    """Remove the provider, unless no admin could then sign in."""
    await by.db.write(admission.remove_provider)


@route("POST", "/people/{id}/password-link")
async def password_link(by: AsPerson, id: str) -> PasswordLink:
    """A link on which someone else sets a password. It replaces any earlier one."""
    person = await by.db.read(directory.get, id)
    if person.id == by.person.id:
        raise Forbidden("A key cannot set its own person's password. Do that in your browser.")
    public_url = (await by.core.settings()).public_url
    return PasswordLink((await by.db.write(invitations.new_link, public_url, person)).link)
