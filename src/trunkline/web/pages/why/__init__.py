"""“Why can't I use this tool?”: the page that shows which rule applies, and who can change it."""

from collections.abc import Sequence
from typing import NamedTuple

from starlette.responses import Response

from trunkline.calls import CallerContext, why
from trunkline.calls.why import Why
from trunkline.connections import Connection
from trunkline.connections.connections import labelled
from trunkline.connectors import Connector
from trunkline.errors import Problem
from trunkline.identity import Caller, Person, accounts, teams
from trunkline.policy import Surface
from trunkline.policy.rules import Rule, for_tool
from trunkline.web import Page, admin_router, member_router

about_oneself = member_router("/why")
about_anyone = admin_router("/admin/why")


class Answer(NamedTuple):
    connector: Connector | None
    granted: bool
    accounts: Sequence[Connection]
    why: Why
    cause: str  # shown to admins only
    rules: Sequence[Rule]  # the argument rules that cover this tool


@about_oneself.get("")
async def why_page(page: Page) -> Response:
    return await _explain(page, page.person, for_admin=False)


@about_anyone.get("")
async def why_for(page: Page, person: str = "") -> Response:
    try:
        found = await page.db.read(accounts.by_email_or_id, person.strip() or page.person.id)
    except Problem as problem:
        return await _explain(page, page.person, for_admin=True, problem=problem.message)
    return await _explain(page, found, for_admin=True)


async def _explain(page: Page, person: Person, *, for_admin: bool, problem: str = "") -> Response:
    asked = {
        name: page.request.query_params.get(name, "").strip()
        for name in ("person", "connector", "tool", "surface", "workspace", "account")
    }
    workspaces = await page.db.read(teams.of_person, person, "workspace")
    caller = Caller.looking(
        person.id,
        next((s for s in Surface if s == asked["surface"].lower()), Surface.CHAT),
        next((w.id for w in workspaces if w.id == asked["workspace"]), None),
    )
    # Even an admin may ask only about connectors that they could use themselves, which excludes
    # other people's personal connectors.
    known = (await page.connectors()).values()
    visible = {c.id: c for c in known if c.granted_to(page.person)}
    answer = None
    if asked["connector"] and not problem:
        context = await page.core.pipeline.context_of(caller)
        answer = await _answer(context, visible.get(asked["connector"].lower()), asked)
    return page.render(
        "why/why.html",
        person=person,
        for_admin=for_admin,
        problem=problem,
        asked=asked,
        surface=caller.surface,
        connectors=sorted(visible.values(), key=lambda connector: connector.name.casefold()),
        workspaces=workspaces,
        answer=answer,
    )


async def _answer(
    context: CallerContext, connector: Connector | None, asked: dict[str, str]
) -> Answer:
    granted = connector is not None and context.connector(connector.id) is not None
    held = context.accounts(connector) if connector and granted else ()
    # Ignore an account label left over from the connector that was selected before.
    label = asked["account"] if labelled(held, asked["account"]) else None
    found = await why.ask(context, connector.id if connector else "", asked["tool"], label)
    cause = why.for_an_admin(context, connector, found).why if connector else ""
    theirs = connector.rules_for(context.person) if connector and granted else ()
    rules = for_tool(theirs, found.tool.rules.name) if found.tool else ()
    return Answer(connector, granted, held, found, cause, rules)
