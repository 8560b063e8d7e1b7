"""Commands for people and their credentials: `invite`, `token` and `apikey`."""

import sys
from typing import Annotated, Any

import typer

from trunkline import mail
from trunkline.calls import clients
from trunkline.cli.common import Email, Workspace, with_core, workspace_id
from trunkline.cli.terminal import AsJson, say, show, tell, timestamp
from trunkline.clock import DAY
from trunkline.connectors import token_limits
from trunkline.core import Core
from trunkline.errors import NotFound, Problem
from trunkline.identity import (
    Role,
    accounts,
    confirmations,
    invitations,
    names,
    passwords,
    teams,
    tokens,
)
from trunkline.policy import Surface
from trunkline.store import Tx

Days = Annotated[int | None, typer.Option(min=1, max=36_500, help="Expire after this many days.")]

app = typer.Typer()
token_app = typer.Typer()
app.add_typer(token_app, name="token", no_args_is_help=True)
apikey_app = typer.Typer()
app.add_typer(apikey_app, name="apikey", no_args_is_help=True)


@app.command()
@with_core
async def invite(
    core: Core,
    emails: Annotated[
        list[str] | None,
        typer.Argument(metavar="[EMAIL]...", help="Without any, a list is read from the input."),
    ] = None,
    role: Annotated[
        Role, typer.Option(case_sensitive=False, help="For those who are new.")
    ] = Role.MEMBER,
    group: Annotated[str | None, typer.Option(help="A group for all of them to join.")] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show the names and addresses, and invite nobody.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Add people, and print the link with which each chooses a password.

    A single address always gets a link in place of earlier ones, so this also resets a password.
    Of a list, those who have signed in before are left as they are.
    """
    is_pasted = not emails and sys.stdin.isatty()
    if is_pasted:
        tell("Paste the addresses, then press Ctrl-D.")
    listed = names.parse_address_list(" ".join(emails) if emails else sys.stdin.read())
    if dry_run:
        show([{"name": name, "email": email} for email, name in listed], as_json)
        return
    single = bool(emails) and len(listed) == 1
    if not single:
        tell(*(f"{name} <{email}>" if name else email for email, name in listed))
    if is_pasted and not typer.confirm(f"Invite them as {role}s?", err=True):
        raise Problem("Nobody was invited.")
    public_url = (await core.settings()).public_url

    def invite_one(tx: Tx) -> invitations.Invited:
        (email, name), group_id = listed[0], group and teams.ensure(tx, "group", group)
        one = invitations.invite(tx, public_url, email, name=name, role=role, group_id=group_id)
        return invitations.Invited([one], already_here=[])

    if single:
        invited = await core.db.write(invite_one)
    else:
        group_id = group and await core.db.write(teams.ensure, "group", group)
        invited = await invitations.invite_in_batches(core.db, public_url, listed, role, group_id)
    for person in invited.already_here:
        tell(f"{person.label} is already here, and got no link.")
    for person, _ in invited.invitations:
        if role is Role.ADMIN and not person.is_admin:
            tell(f"{person.label} was already here and stays a member. A setup file changes roles.")
    is_mailed = await core.db.read(mail.is_set_up)
    if is_mailed and invited.invitations:
        tell("Each link is also queued as a mail, which the running server sends.")
    if single and not as_json:
        say(invited.invitations[0].link)
    else:
        rows = [{"email": person.email, "link": link} for person, link in invited.invitations]
        show(rows, as_json, empty="Nobody needed a link.")


@app.command()
@with_core
async def unlock(
    core: Core,
    email: Email,
    without_provider: Annotated[
        bool, typer.Option("--without-provider", help="Also lift a pause, and allow a password.")
    ] = False,
) -> None:
    """Lift the limits on someone's guesses, and print a password link that needs no second factor.

    Nothing else changes until the link is used. Using it removes their second factor, and is an
    account recovery unless the browser is still signed in as them.
    """
    public_url = (await core.settings()).public_url

    def let_in(tx: Tx) -> str:
        person = accounts.by_email(tx, email)
        passwords.lift_limits(tx, person)
        if without_provider:
            confirmations.release(tx, person)
        return invitations.new_link(tx, public_url, person, reset_second_factor=True).link

    say(await core.db.write(let_in))
    tell(
        "They may try their password again now. If it or their second factor is lost, use the link."
    )


@token_app.command("create")
@with_core
async def create_token(
    core: Core,
    email: Email,
    name: Annotated[str, typer.Option(help="Shown in activity and on approvals.")] = "MCP client",
    workspace: Workspace = None,
    read_only: Annotated[bool, typer.Option("--read-only", help="Refuse every change.")] = False,
    list_all: Annotated[
        bool, typer.Option("--list-all", help="List every tool, for a client that searches itself.")
    ] = False,
    only: Annotated[
        list[str] | None,
        typer.Option(metavar="CONNECTOR[__TOOL]", help="Limit it to this. Repeat it for several."),
    ] = None,
    surface: Annotated[
        Surface, typer.Option(case_sensitive=False, help="Where its calls count as made.")
    ] = Surface.AGENT,
    days: Days = None,
) -> None:
    """Print a new token for a person or a service account. It cannot be shown again."""

    def mint(tx: Tx) -> str:
        person = accounts.by_email(tx, email)
        return tokens.create(
            tx,
            person.id,
            name,
            surface=surface,
            workspace_id=workspace_id(tx, workspace),
            read_only=read_only,
            only=token_limits.checked(tx, person.id, only),
            list_all=list_all,
            lifetime=days and days * DAY,
        )

    say(await core.db.write(mint))


@token_app.command("list")
@with_core
async def list_tokens(core: Core, email: Email, as_json: AsJson = False) -> None:
    """List a person's tokens."""

    def rows(tx: Tx) -> list[dict[str, Any]]:
        return [
            {
                "id": caller.client_id.removeprefix(tokens.PERSONAL),
                "name": caller.client_name,
                "surface": caller.surface,
                "workspace": caller.workspace_id and teams.get(tx, caller.workspace_id).name,
                "read_only": caller.read_only,
                "list_all": caller.list_all,
                "only": caller.only and " ".join(caller.only),
                "created": timestamp(created_at),
                "expires": timestamp(expires_at),
            }
            for caller, created_at, expires_at in tokens.personal(
                tx, accounts.by_email(tx, email).id
            )
        ]

    show(await core.db.read(rows), as_json, empty="No tokens. `trunkline token create` makes one.")


@token_app.command("revoke")
@with_core
async def revoke_token(
    core: Core,
    email: Email,
    token: Annotated[str | None, typer.Argument(help="The token's id or name.")] = None,
    every: Annotated[bool, typer.Option("--all", help="Revoke all that `list` shows.")] = False,
) -> None:
    """End a token at once."""
    if every == (token is not None):
        raise Problem("Give a token's id or name, or else --all.")
    wanted = (token or "").strip().casefold()

    def end(tx: Tx) -> list[str]:
        person = accounts.by_email(tx, email)
        found = [
            caller
            for caller, *_ in tokens.personal(tx, person.id)
            if every
            or caller.client_name.casefold() == wanted
            or caller.client_id.casefold() == tokens.PERSONAL + wanted
        ]
        see = f"`trunkline token list {person.label}` shows their ids."
        if not (found or every):
            raise NotFound(f"{person.label} has no token with that id or name. {see}")
        if len(found) > 1 and not every:
            raise Problem(f"{len(found)} tokens have that name. {see}")
        for caller in found:
            clients.revoke(tx, person.id, caller.client_id)
        return [f"Revoked {caller.client_name}." for caller in found]

    tell(*await core.db.write(end) or ["There were no tokens to revoke."])


@apikey_app.command("create")
@with_core
async def create_key(
    core: Core,
    email: Email,
    name: Annotated[str, typer.Option(help="To tell it apart.")] = "API key",
    days: Days = None,
) -> None:
    """Print a new key. It is for scripts: give an assistant a token instead."""
    person = await core.db.read(accounts.by_email, email)
    say(await core.db.write(tokens.create_personal_key, person.id, name, days and days * DAY))


@apikey_app.command("list")
@with_core
async def list_keys(core: Core, email: Email, as_json: AsJson = False) -> None:
    """List a person's keys."""
    person = await core.db.read(accounts.by_email, email)
    held = await core.db.read(tokens.list_keys, person_id=person.id)
    rows = [
        {
            "id": key.id,
            "name": key.name,
            "created": timestamp(key.created_at),
            "expires": timestamp(key.expires_at),
        }
        for key in held
    ]
    show(rows, as_json, empty=f"{person.label} has no keys.")


@apikey_app.command("revoke")
@with_core
async def revoke_key(
    core: Core, email: Email, key_id: Annotated[str, typer.Argument(help="From `apikey list`.")]
) -> None:
    """Revoke one of a person's keys."""
    person = await core.db.read(accounts.by_email, email)
    await core.db.write(tokens.revoke_key, key_id, person_id=person.id)
    tell("The key is revoked.")
