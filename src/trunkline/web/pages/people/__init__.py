"""Admin › People: find, invite and edit people, and manage groups and workspaces."""

from starlette.responses import Response

from trunkline import mail
from trunkline.activity.history import as_cell
from trunkline.errors import Problem, at_field
from trunkline.identity import (
    Person,
    Role,
    accounts,
    confirmations,
    directory,
    invitations,
    names,
    provider,
    second_factor,
    sessions,
    teams,
)
from trunkline.identity.directory import change_email
from trunkline.identity.teams import Kind
from trunkline.store import Tx
from trunkline.web import Page, admin_router
from trunkline.web.forms import Form

MOST_NAMED = 5

router = admin_router("/admin/people")
person_router = admin_router("/admin/people/{person_id}")


@router.get("")
async def people(page: Page, q: str = "", show: str = "") -> Response:
    paging = page.paging()
    found, total = await page.db.read(directory.search, q, paging.size, paging.offset, only=show)
    return page.render(
        "people/list.html",
        people=found,
        total=total,
        paging=paging,
        q=q,
        show=show,
        histories=await page.db.read(sessions.histories, [person.id for person in found]),
        groups=await page.db.read(teams.listed, "group"),
    )


@router.post("/invite/review")
async def review(page: Page) -> Response:
    """Show how the pasted list was read, before anyone is invited."""
    listed, group = _addressees(page.form), page.form.text("group")

    def already_here(tx: Tx) -> dict[str, Person]:
        return {email: person for email, _ in listed if (person := accounts.find(tx, email))}

    known = await page.db.read(already_here)
    return page.render(
        "people/review.html",
        pasted=page.form.raw("people"),
        listed=listed,
        known=known,
        histories=await page.db.read(sessions.histories, [person.id for person in known.values()]),
        role=Role(page.form.choice("role", *Role)),
        group=await page.db.read(directory.team, group) if group else None,
    )


@router.post("/invite")
async def invite(page: Page) -> Response:
    listed = _addressees(page.form)
    role, group = Role(page.form.choice("role", *Role)), page.form.text("group")
    return page.render(
        "people/invited.html",
        role=role,
        as_cell=as_cell,
        mailed=await page.db.read(mail.is_set_up),
        invited=await invitations.invite_in_batches(page.db, page.public_url, listed, role, group),
        provider=await provider.saved.cached(page.core.cache),
    )


@person_router.get("")
async def person_page(page: Page, person_id: str) -> Response:
    return await _render_person(page, person_id, link=None)


@person_router.post("")
async def save_person(page: Page, person_id: str) -> Response:
    person = await page.db.read(directory.get, person_id)
    name, role = page.form.text("name"), Role(page.form.choice("role", *Role))
    edits = page.form.only_touched(name=name, role=role)
    saved = await page.db.write(accounts.update, person.id, **edits)
    if saved.id == page.person.id and not saved.is_admin:
        return page.redirect("/settings/account", "You are now a member.")
    return page.back("Saved.")


@person_router.post("/email")
async def set_email(page: Page, person_id: str) -> Response:
    if not await page.db.write(change_email, person_id, page.form.text("email")):
        return page.back("That is their address already.")
    if (await page.db.read(sessions.history, person_id)).last_at:
        return page.back("Address changed. They sign in with the new one from now on.")
    return page.back("Address changed. Make a link to invite them there.")


@person_router.post("/link")
async def new_link(page: Page, person_id: str) -> Response:
    person = await page.db.read(directory.get, person_id)
    reset = page.form.flag("reset_second_factor")
    invitation = await page.db.write(
        invitations.new_link, page.public_url, person, reset_second_factor=reset
    )
    return await _render_person(page, person_id, link=invitation.link)


@person_router.post("/allow-password")
async def allow_password(page: Page, person_id: str) -> Response:
    person = await page.db.read(directory.get, person_id)
    await page.db.write(confirmations.release, person)
    return page.back(f"{person.label} may use a password, until they next use the provider.")


@person_router.post("/active")
async def set_active(page: Page, person_id: str) -> Response:
    person, active = await page.db.read(directory.get, person_id), page.form.flag("active")
    await page.db.write(accounts.update, person.id, active=active)
    return page.back(f"{person.label} is {'active again' if active else 'deactivated'}.")


@person_router.post("/delete")
async def delete_person(page: Page, person_id: str) -> Response:
    person = await page.db.read(directory.get, person_id)
    await page.db.write(accounts.delete, person.id)
    return page.redirect("/admin/people", f"{person.label} is deleted.")


@router.get("/groups")
async def groups(page: Page) -> Response:
    return await _render_teams(page, "group")


@router.get("/workspaces")
async def workspaces(page: Page) -> Response:
    return await _render_teams(page, "workspace")


@router.post("/teams")
async def add_team(page: Page) -> Response:
    kind: Kind = "workspace" if page.form.text("kind") == "workspace" else "group"
    name = page.form.text("name")
    if taken := await page.db.read(teams.find_id, kind, name):
        name = (await page.db.read(teams.get, taken)).name
        raise Problem(f"There is already a {kind} called {name}.", field="name")
    team_id = await page.db.write(teams.ensure, kind, name)
    return page.redirect(f"/admin/people/{kind}s/{team_id}")


@router.get("/groups/{team_id}")
@router.get("/workspaces/{team_id}")
async def team_page(page: Page, team_id: str, q: str = "") -> Response:
    team, paging = await page.db.read(directory.team, team_id), page.paging()
    q = q.strip()  # a search looks among everyone, so that people can be added by name
    found, total = await page.db.read(
        directory.search, q, paging.size, paging.offset, team_id=None if q else team.id
    )
    connectors = (await page.connectors()).values()
    return page.render(
        "people/team.html",
        team=team,
        people=found,
        granted=[connector for connector in connectors if team.id in connector.subjects],
        total=total,
        paging=paging,
        q=q,
    )


@router.post("/teams/{team_id}/rename")
async def rename_team(page: Page, team_id: str) -> Response:
    team = await page.db.read(directory.team, team_id)
    await page.db.write(teams.rename, team.id, page.form.text("name"))
    return page.back("Renamed.")


@router.post("/teams/{team_id}/delete")
async def delete_team(page: Page, team_id: str) -> Response:
    team = await page.db.read(directory.team, team_id)
    await page.db.write(teams.delete, team.id)
    return page.redirect(f"/admin/people/{team.kind}s", f"{team.name} is deleted.")


@router.post("/teams/{team_id}/add")
async def add_people(page: Page, team_id: str) -> Response:
    team, viewer = await page.db.read(directory.team, team_id), page.form.flag("viewer")

    def add_all(tx: Tx) -> None:
        listed = accounts.by_ids(tx, pasted_person_ids(tx, page.form)).values()
        # Unless the admin changed the role field, skip those already in the workspace: the field's
        # default would promote a viewer to editor.
        joining = [p for p in listed if page.form.touched("viewer") or team.id not in p.workspaces]
        teams.join_all(tx, team.id, joining, viewer=viewer)

    await page.db.write(add_all)
    return page.back(f"Added to {team.name}.")


@router.post("/{person_id}/join")
async def join(page: Page, person_id: str) -> Response:
    team = await page.db.read(directory.team, page.form.text("team"))
    await page.db.write(teams.join, team.id, person_id, viewer=page.form.flag("viewer"))
    return page.back("Saved.")


@router.post("/{person_id}/leave")
async def leave(page: Page, person_id: str) -> Response:
    team = await page.db.read(directory.team, page.form.text("team"))
    await page.db.write(teams.leave, team.id, person_id)
    return page.back(f"Removed from {team.name}.")


def pasted_person_ids(tx: Tx, form: Form) -> list[str]:
    """Return the ids of the people listed in the form's `people` field. All must exist."""
    emails = [listed.email for listed in _addressees(form)]
    known = accounts.ids_by_email(tx, emails)
    if unknown := [email for email in emails if email not in known]:
        more = f" and {len(unknown) - MOST_NAMED} more" if unknown[MOST_NAMED:] else ""
        raise Problem(
            f"Nobody here has the address {', '.join(unknown[:MOST_NAMED])}{more}. "
            "Check the spelling, or invite them first.",
            field="people",
        )
    return [known[email] for email in emails]


def _addressees(form: Form) -> list[names.Addressee]:
    """Parse the names and email addresses in the form's `people` field."""
    with at_field("people"):
        return names.parse_address_list(form.raw("people"))


async def _render_person(page: Page, person_id: str, link: str | None) -> Response:
    return page.render(
        "people/person.html",
        person=await page.db.read(directory.get, person_id),
        history=await page.db.read(sessions.history, person_id),
        groups=await page.db.read(teams.listed, "group"),
        workspaces=await page.db.read(teams.listed, "workspace"),
        factor=await page.db.read(second_factor.status, person_id),
        link=link,
        mailed=await page.db.read(mail.is_set_up),
    )


async def _render_teams(page: Page, kind: Kind) -> Response:
    return page.render("people/teams.html", kind=kind, teams=await page.db.read(teams.listed, kind))
