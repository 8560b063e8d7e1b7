"""Print the links with which people choose a password."""

import sys
from typing import Annotated

import typer

from trunkline.cli.output import AsJson, say, show, tell
from trunkline.cli.running import with_core
from trunkline.core import Core
from trunkline.errors import Problem
from trunkline.identity import Role, teams
from trunkline.identity.signin import address_lists, invitations
from trunkline.store import Tx

app = typer.Typer()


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
    listed = address_lists.parse(" ".join(emails) if emails else sys.stdin.read())
    if dry_run:
        show([{"name": name, "email": email} for email, name in listed], as_json)
        return
    single = bool(emails) and len(listed) == 1
    if not single:
        tell(*(f"{name} <{email}>" if name else email for email, name in listed))
    if is_pasted and not typer.confirm(f"Invite them as {role}s?", err=True):
        raise Problem("Nobody was invited.")
    public_url = (await core.settings()).public_url

    def add(tx: Tx) -> invitations.Invited:
        group_id = group and teams.ensure(tx, "group", group)
        if not single:
            return invitations.invite_all(tx, public_url, listed, role, group_id)
        email, name = listed[0]
        one = invitations.invite(tx, public_url, email, name=name, role=role, group_id=group_id)
        return invitations.Invited([one], already_here=[])

    invited = await core.db.write(add)
    for person in invited.already_here:
        tell(f"{person.label} is already here, and got no link.")
    for person, _ in invited.invitations:
        if role is Role.ADMIN and not person.is_admin:
            tell(f"{person.label} was already here and stays a member. A setup file changes roles.")
    if single and not as_json:
        say(invited.invitations[0].link)
    else:
        rows = [{"email": person.email, "link": link} for person, link in invited.invitations]
        show(rows, as_json, empty="Nobody needed a link.")
