"""A connector's Tools tab and the page of one tool: enable, classify and review tools."""

import json
from functools import partial

from starlette.responses import Response

from trunkline import activity
from trunkline.connections import AccountState
from trunkline.connectors import Connector, review, tool_rules
from trunkline.connectors.tool_rules import ToolChange, loosens_lock
from trunkline.errors import NotFound, Problem
from trunkline.policy import ToolClass
from trunkline.web import Page
from trunkline.web.pages.connectors import (
    ManagedConnector,
    for_both,
    render_tab,
    try_it_caller,
)
from trunkline.wording import counted

CHANGES = {
    "on": ("Turn on", ToolChange(enabled=True)),
    "off": ("Turn off", ToolChange(enabled=False)),
    "ask": ("Ask first", ToolChange(ask_first=True)),
    "do_not_ask": ("Do not ask first", ToolChange(ask_first=False)),
    "every_time": ("Ask every time", ToolChange(ask_every_time=True)),
    "not_every_time": ("Let people allow it for a while", ToolChange(ask_every_time=False)),
    **{kind.value: (f"Class as {kind.title()}", ToolChange(kind=kind)) for kind in ToolClass},
    "seen": ("Clear the New mark", ToolChange()),
}
DIFFS_ON_A_PAGE = 20


@for_both("GET", "/{connector_id}/tools")
async def tools(page: Page, connector: ManagedConnector, q: str = "", show: str = "") -> Response:
    paging = page.paging(DIFFS_ON_A_PAGE) if show == "changed" else page.paging()
    names = await _matching(page, connector, q, show)
    shown = paging.slice(names)
    return await render_tab(
        page,
        "connectors/tools.html",
        connector,
        tools=await page.db.read(review.listed, connector.id, shown),
        notes=await page.db.read(review.current_notes, connector.id),
        total=len(names),
        paging=paging,
        changes=[(key, label) for key, (label, _) in CHANGES.items()],
        q=q,
        show=show,
    )


@for_both("GET", "/{connector_id}/tools/one")
async def tool(page: Page, connector: ManagedConnector, name: str = "") -> Response:
    found = await reviewed(page, connector, name)
    definition = json.dumps(found.accepted, indent=2)
    is_held = name in await page.db.read(tool_rules.held_tools, connector.id)
    return await render_tab(
        page, "connectors/tool.html", connector, tool=found, definition=definition, is_held=is_held
    )


@for_both("POST", "/{connector_id}/tools/one")
async def change(page: Page, connector: ManagedConnector) -> Response:
    form = page.form
    found = await reviewed(page, connector, form.raw("name"))
    rules, (_, wanted) = found.rules, CHANGES[form.choice("change", *CHANGES)]
    if loosens_lock(rules, wanted) and not form.flag("warned"):
        raise Problem(f"{found.title} is locked. Open it, and read the warning first.")
    await page.db.write(review.change, connector.id, rules.name, wanted)
    return page.back(f"“{found.title}” is {wanted.in_words or 'no longer marked New'}.")


@for_both("POST", "/{connector_id}/tools/many")
async def change_many(page: Page, connector: ManagedConnector) -> Response:
    form = page.form
    _, wanted = CHANGES[form.choice("change", *CHANGES)]
    names = form.all("names")
    if form.flag("all_matching"):
        names = await _matching(page, connector, form.text("q"), form.text("show"))
    if not names:
        raise Problem("Select the tools to change first.")
    if not (confirmed := form.all("confirmed")):
        locked = await page.db.read(review.needing_warning, connector.id, names, wanted)
        if risky := await page.db.read(review.listed, connector.id, locked):
            return await render_tab(
                page,
                "connectors/tools_warning.html",
                connector,
                risky=risky,
                wanted=wanted,
                posted=form,
                others=len(set(names)) - len(risky),
            )
    skipped = await review.change_in_batches(page.db, connector.id, names, wanted, confirmed)
    # After a confirmation, `back` would lead to the warning page, which only a POST renders.
    back = partial(page.redirect, f"{connector.page_path}/tools") if confirmed else page.back
    as_wanted = counted(len(set(names)) - len(skipped), "tool is", "tools are")
    done = f"{as_wanted} {wanted.in_words or 'not marked New'}."
    if skipped:
        return back(f"{done} Left {len(skipped):,} alone: {' '.join(skipped[:2])}", "warn")
    return back(done)


@for_both("POST", "/{connector_id}/tools/accept")
async def accept(page: Page, connector: ManagedConnector) -> Response:
    if not (hashes := page.form.words("hashes")):
        raise Problem("Choose the change to accept first.")
    accepted = await page.db.write(review.accept, connector.id, hashes)
    if not accepted:
        return page.back("The instructions are accepted.")
    done = f"Accepted the change to {counted(len(accepted), 'tool')}."
    still_changed = await page.db.read(review.tool_names, connector.id, "", "changed")
    if any(tool.pending for tool in accepted) or (still_changed and len(accepted) < len(hashes)):
        return page.back(f"{done} Other definitions still await review.", "warn")
    if not (connector.enabled and page.settings.connectors_enabled):
        return page.back(f"{done} No assistant sees it while {connector.name} is off.", "warn")
    if off := [tool.title for tool in accepted if not tool.rules.enabled]:
        which = f"“{off[0]}” is" if len(off) == 1 else f"{len(off):,} of them are"
        return page.back(f"{done} {which} off, and assistants see only tools that are on.", "warn")
    return page.back("Accepted. Assistants now see the new definition.")


@for_both("POST", "/{connector_id}/tools/read")
async def read_again(page: Page, connector: ManagedConnector) -> Response:
    await page.core.linker.read_again(connector.id, page.person.id)
    own = (await page.core.pipeline.context_of(try_it_caller(page, connector))).accounts(connector)
    if connector.auth.per_person and not any(held.state is AccountState.WORKING for held in own):
        return page.back("You have no working account here. Other people's will be read shortly.")
    counts = (await review.cached_counts(page.core.cache, [connector.id]))[connector.id]
    others = " Other people's accounts follow shortly." if connector.auth.per_person else ""
    others += " Its instructions await review." * counts.instructions_changed
    return page.back(f"Read again: {counts.new:,} new, {counts.changed:,} changed.{others}")


async def _matching(page: Page, connector: Connector, q: str, show: str) -> list[str]:
    """Return the names of all tools that match the tab's search and filter, without paging."""
    names = await page.db.read(review.tool_names, connector.id, q, show)
    if show != "unused":
        return names
    _, since = await page.db.read(activity.usage_period, page.person.zone)
    unused = await page.db.read(activity.unused_tools, since, connector.id)
    return sorted(set(names).intersection(unused.get(connector.id, ())))


async def reviewed(page: Page, connector: Connector, name: str) -> review.ToolReview:
    """Return the named tool with its rules and review state, or raise `NotFound`."""
    found: list[review.ToolReview] = await page.db.read(review.listed, connector.id, [name])
    if found:
        return found[0]
    raise NotFound(f"{connector.name} has no such tool.")
