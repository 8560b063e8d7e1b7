"""Shows the row of the policy that applies to a person and a tool, and who can change it."""

from collections.abc import Iterable
from typing import Any

from starlette.responses import Response

from trunkline import policy
from trunkline.broker import Call, Toolbox
from trunkline.broker.toolbox import explanation
from trunkline.connectors import Connector, Tool, registry
from trunkline.errors import Problem
from trunkline.people import Caller, Person, teams
from trunkline.people.tables import teams as teams_table
from trunkline.policy import Access, Decision, Reason, Surface, Verdict
from trunkline.web import Page, admin_router, member_router
from trunkline.web.pages.activity.asking import person_called

about_oneself = member_router("/why")
about_anyone = admin_router("/admin/why")

MOST_SUGGESTIONS = 1000


@about_oneself.get("")
async def why(page: Page) -> Response:
    return await _explain(page, page.person, for_admin=False)


@about_anyone.get("")
async def why_for(page: Page, person: str = "") -> Response:
    try:
        found = await page.db.read(person_called, person.strip() or page.person.id)
    except Problem as problem:
        return await _explain(page, page.person, for_admin=True, problem=problem.message)
    return await _explain(page, found, for_admin=True)


async def _explain(page: Page, person: Person, *, for_admin: bool, problem: str = "") -> Response:
    asked = {
        name: page.request.query_params.get(name, "").strip()
        for name in ("person", "connector", "tool", "surface", "workspace", "account")
    }
    theirs = teams_table.c.id.in_(person.editor_of | person.viewer_of)
    workspaces = await page.db.read(teams.where, theirs)
    caller = Caller(
        person_id=person.id,
        surface=next((s for s in Surface if s == asked["surface"].lower()), Surface.CHAT),
        client_id="why",
        client_name="",
        workspace_id=next((w.id for w in workspaces if w.id == asked["workspace"]), None),
    )
    # Admins too may ask only about what they could use: never another's personal connector.
    known = (await registry.cached(page.core.cache)).values()
    visible = {c.id: c for c in known if c.access(page.person) is not Access.NONE}
    answer = None
    if asked["connector"] and not problem:
        toolbox = await page.core.broker.toolbox(caller)
        answer = await _answer(toolbox, visible.get(asked["connector"].lower()), asked)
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
    toolbox: Toolbox, connector: Connector | None, asked: dict[str, str]
) -> dict[str, Any]:
    answer: dict[str, Any] = {
        "connector": connector,
        "granted": False,
        "decision": Decision(Verdict.REFUSE, Reason.NO_ACCESS),
        "told": policy.explain_no_access(),
        "accounts": [],
        "tools": [],
        "tool": None,
    }
    if connector is None or toolbox.access(connector) is Access.NONE:
        return answer
    held = toolbox.accounts(connector)
    account = next((c for c in held if c.label == asked["account"]), held[0] if held else None)
    tools = (await toolbox.toolset(connector, account)).by_name
    answer |= {"granted": True, "accounts": held, "tools": sorted(tools)[:MOST_SUGGESTIONS]}
    if not asked["tool"]:
        action = toolbox.judge_connector(connector, account)
        return answer | {"decision": action.decision, "told": explanation(action)}
    tool = tools.get(asked["tool"]) or _meant(tools.values(), asked["tool"])
    name = tool.rules.name if tool else asked["tool"]
    label = account.label if account else None
    decision, told = await toolbox.why(Call(name, {}, connector.id, label))
    return answer | {"decision": decision, "told": told, "tool": tool}


def _meant(tools: Iterable[Tool], typed: str) -> Tool | None:
    """People know a tool by the server's name, the assistant's, or its title."""
    for tool in tools:
        if typed.casefold() in map(str.casefold, (tool.rules.name, tool.exposed_name, tool.title)):
            return tool
    return None
