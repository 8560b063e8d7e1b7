"""Routes for Trunkline's own people, groups and workspaces, and for how they sign in.

An app's people are reached only with its key, in `embedding`.
"""

from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import asdict

from trunkline.api.authentication import AsPerson, Audience
from trunkline.api.routing import Router
from trunkline.api.schemas import Body, Member, Page, Paging, showing, shown
from trunkline.errors import Forbidden, NotFound
from trunkline.identity import (
    Person,
    Role,
    accounts,
    confirmations,
    directory,
    invitations,
    names,
    oidc,
    provider,
    scim_token,
    second_factor,
    sessions,
    teams,
)
from trunkline.identity.directory import change_email
from trunkline.identity.names import clean_email
from trunkline.store import Tx

route = Router("People", {"/admin": Audience.ADMIN})
sign_in = Router("Signing in", {"/admin": Audience.ADMIN})


class NewMember(Body, frozen=True):
    email: str
    name: str = ""
    role: Role = Role.MEMBER


class MemberChange(Body, frozen=True):
    """A new address ends the person's unused links. All else that they have is kept."""

    email: str | None = None
    name: str | None = None
    role: Role | None = None
    active: bool | None = None


class Invitees(Body, frozen=True):
    emails: Annotated[list[str], Meta(max_length=names.MOST_PEOPLE)]
    role: Role = Role.MEMBER


class Invitations(Struct):
    """Invitation links, by email address. People who have signed in before get no link."""

    links: dict[str, str]


class Team(Struct):
    id: str
    name: str
    size: int
    from_provider: bool


class TeamName(Body, frozen=True):
    name: str


class Seat(Body, frozen=True):
    """Only a workspace has viewers."""

    viewer: bool = False


@route("GET", "/people")
async def listed(by: AsPerson, paging: Paging, q: str = "", team_id: str = "") -> Page[Member]:
    """People, by name or address, or those of one group or workspace."""
    found, _ = await by.db.read(directory.search, q, paging.wanted, paging.offset, team_id=team_id)
    return paging.of_wanted(found, showing(Member))


@route("POST", "/people")
async def add(by: AsPerson, body: NewMember) -> Member:
    """Add a person."""
    return shown(Member, await by.db.write(invitations.add_typed, **asdict(body)))


@route("POST", "/invitations")
async def invite(by: AsPerson, body: Invitees) -> Invitations:
    """Add those who are new, and get the links on which they choose a password."""
    emails = dict.fromkeys(map(clean_email, body.emails))
    addressees = [names.Addressee(email, "") for email in emails]
    public_url = (await by.core.settings()).public_url
    invited = await invitations.invite_in_batches(by.db, public_url, addressees, body.role)
    return Invitations({person.label: link for person, link in invited.invitations})


@route("GET", "/people/{id}")
async def one(by: AsPerson, id: str) -> Member:
    """One person."""
    return shown(Member, await by.db.read(directory.get, id))


@route("PATCH", "/people/{id}")
async def change(by: AsPerson, id: str, body: MemberChange) -> Member:
    """Change a person's name, address or role, or deactivate them."""

    def save(tx: Tx) -> Person:
        directory.get(tx, id)
        if body.email is not None and change_email(tx, id, body.email) and id == by.person.id:
            raise Forbidden("A key cannot change its own person's address. Use your browser.")
        return accounts.update(tx, id, name=body.name, role=body.role, active=body.active)

    return shown(Member, await by.db.write(save))


@route("DELETE", "/people/{id}")
async def delete(by: AsPerson, id: str) -> None:
    """Stop a person at once, end their connections, and erase their data."""
    await by.db.read(directory.get, id)
    await by.db.write(accounts.delete, id)


def _serve_teams(kind: teams.Kind) -> None:
    def own(tx: Tx, team_id: str) -> str:
        return directory.team(tx, team_id, kind).id

    @route("GET", f"/{kind}s")
    async def listed(by: AsPerson, paging: Paging) -> Page[Team]:
        """The groups or workspaces, with their sizes."""
        return paging.of_all(await by.db.read(teams.listed, kind), showing(Team))

    @route("POST", f"/{kind}s")
    async def add(by: AsPerson, body: TeamName) -> Team:
        """Add a group or workspace, or get the one that already has this name."""
        team_id = await by.db.write(teams.ensure, kind, body.name)
        return shown(Team, await by.db.read(teams.get, team_id))

    @route("PATCH", f"/{kind}s/{{id}}")
    async def rename(by: AsPerson, id: str, body: TeamName) -> None:
        """Rename a group or workspace."""
        await by.db.write(lambda tx: teams.rename(tx, own(tx, id), body.name))

    @route("DELETE", f"/{kind}s/{{id}}")
    async def delete(by: AsPerson, id: str) -> None:
        """Delete a group or workspace, and its grants. Its people stay."""
        await by.db.write(lambda tx: teams.delete(tx, own(tx, id)))

    @route("PUT", f"/{kind}s/{{id}}/members/{{person_id}}")
    async def join(by: AsPerson, id: str, person_id: str, body: Seat) -> None:
        """Put a person in a group or workspace."""
        await by.db.write(lambda tx: teams.join(tx, own(tx, id), person_id, viewer=body.viewer))

    @route("DELETE", f"/{kind}s/{{id}}/members/{{person_id}}")
    async def leave(by: AsPerson, id: str, person_id: str) -> None:
        """Take a person out of a group or workspace."""
        await by.db.write(lambda tx: teams.leave(tx, own(tx, id), person_id))


_serve_teams("group")
_serve_teams("workspace")


class SignInProvider(Struct):
    """Register `redirect_uri` at the provider. The client secret is never shown."""

    issuer: str
    name: str
    client_id: str
    domains: tuple[str, ...]
    groups_claim: str
    trust_email: bool
    redirect_uri: str


class ProviderSetup(Body, frozen=True):
    """An empty `client_secret` keeps the saved one, unless the token endpoint has changed.

    `groups_claim` starts as `groups`, and is kept if left out. If it is empty, no groups are read.
    `trust_email` accepts addresses at `domains` that the provider does not mark as verified.
    """

    issuer: str
    client_id: str
    client_secret: str = ""
    name: str = ""
    domains: tuple[str, ...] = ()
    groups_claim: str | None = None
    trust_email: bool | None = None


class PasswordRules(Body, frozen=True):
    require_second_factor: bool


class ScimState(Struct):
    url: str
    enabled: bool


class ScimToken(Struct):
    """The token cannot be shown again."""

    url: str
    token: str


class SignInState(Struct):
    """`paused` lasts until the person signs in through the provider again."""

    has_password: bool
    second_factor: bool
    must_use_provider: bool
    paused: bool


class PasswordLink(Struct):
    """A link for setting a password. It works once, and cannot be shown again."""

    url: str


@sign_in("GET", "/sign-in-provider")
async def saved_provider(by: AsPerson) -> SignInProvider:
    """The OpenID Connect provider."""
    found = await by.db.read(provider.saved.read)
    if found is None:
        raise NotFound("No sign-in provider is set.")
    redirect_uri = (await by.core.settings()).public_url + provider.CALLBACK_PATH
    return shown(SignInProvider, found, issuer=found.endpoints.issuer, redirect_uri=redirect_uri)


@sign_in("PUT", "/sign-in-provider")
async def save_provider(by: AsPerson, body: ProviderSetup) -> SignInProvider:
    """Read the provider's discovery document, and save it."""
    given = asdict(body)
    endpoints = await oidc.discover(by.core.egress, given.pop("issuer"))
    await by.db.write(provider.save, endpoints, **given)
    return await saved_provider(by)


@sign_in("DELETE", "/sign-in-provider")
async def remove_provider(by: AsPerson) -> None:
    """Remove the provider, unless no admin could then sign in."""
    await by.db.write(oidc.remove_provider)


@sign_in("POST", "/people/{id}/password-link")
async def password_link(by: AsPerson, id: str, reset_second_factor: bool = False) -> PasswordLink:
    """A link on which someone else sets a password. It replaces any earlier one."""
    person = await by.db.read(directory.get, id)
    if person.id == by.person.id:
        raise Forbidden("A key cannot set its own person's password. Do that in your browser.")
    public_url = (await by.core.settings()).public_url
    invitation = await by.db.write(
        invitations.new_link, public_url, person, reset_second_factor=reset_second_factor
    )
    return PasswordLink(invitation.link)


@sign_in("GET", "/people/{id}/sign-in")
async def sign_in_state(by: AsPerson, id: str) -> SignInState:
    """How a person can sign in, and whether their access is paused."""

    def read(tx: Tx) -> SignInState:
        person = directory.get(tx, id)
        return SignInState(
            has_password=sessions.history(tx, id).has_password,
            second_factor=second_factor.status(tx, id).is_on,
            must_use_provider=confirmations.is_required(tx, person),
            paused=person.paused,
        )

    return await by.db.read(read)


@sign_in("POST", "/people/{id}/allow-password")
async def allow_password(by: AsPerson, id: str) -> None:
    """Lift any pause and allow a password, until the person next signs in through the provider."""
    await by.db.write(lambda tx: confirmations.release(tx, directory.get(tx, id)))


@sign_in("GET", "/passwords")
async def password_rules(by: AsPerson) -> PasswordRules:
    """Whether everyone who signs in with a password needs a second factor."""
    return PasswordRules(require_second_factor=await by.db.read(second_factor.is_required))


@sign_in("PUT", "/passwords")
async def save_password_rules(by: AsPerson, body: PasswordRules) -> None:
    """Require a second factor or not. Those who lack one add it at their next sign-in."""
    await by.db.write(second_factor.set_required, body.require_second_factor)


@sign_in("GET", "/scim")
async def scim_state(by: AsPerson) -> ScimState:
    """Where SCIM is served, and whether it has a token."""
    url = (await by.core.settings()).public_url + scim_token.PATH
    return ScimState(url, await by.db.read(scim_token.saved.read) is not None)


@sign_in("POST", "/scim/token")
async def create_scim_token(by: AsPerson) -> ScimToken:
    """Make the bearer token for SCIM, in place of any earlier one."""
    return ScimToken((await scim_state(by)).url, await by.db.write(scim_token.create))


@sign_in("DELETE", "/scim/token")
async def revoke_scim_token(by: AsPerson) -> None:
    """Turn SCIM off. The people and groups that it made stay."""
    await by.db.write(scim_token.revoke)
