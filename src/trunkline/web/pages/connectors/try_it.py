"""Try it: one real call through the broker, as the chat would make it for this person."""

import json
from functools import partial

from starlette.responses import Response

from trunkline.calls import Call, Outcome
from trunkline.calls.outcomes import name_of
from trunkline.connectors import Connector
from trunkline.connectors.review import ToolReview
from trunkline.web import Page
from trunkline.web.pages.connectors import schema_form
from trunkline.web.pages.connectors.managing import for_both, managed, render_tab, trying
from trunkline.web.pages.connectors.tools import reviewed


@for_both("GET", "/{connector_id}/tools/try")
async def blank_form(page: Page, connector_id: str, name: str = "") -> Response:
    connector = await managed(page, connector_id)
    return await _show(page, connector, await reviewed(page, connector, name), None)


@for_both("POST", "/{connector_id}/tools/try")
async def run(page: Page, connector_id: str, name: str = "") -> Response:
    connector, form = await managed(page, connector_id), page.form
    tool = await reviewed(page, connector, name)
    arguments = schema_form.values(form, tool.accepted["inputSchema"])
    call = Call(name, arguments, connector.id, form.text("account") or None)
    outcome = await page.core.pipeline.call(trying(page, connector), call)
    return await _show(page, connector, tool, outcome)


@for_both("POST", "/{connector_id}/tools/try/resume")
async def resume(page: Page, connector_id: str, name: str = "") -> Response:
    connector, waiting = await managed(page, connector_id), page.form.text("waiting")
    tool, caller = await reviewed(page, connector, name), trying(page, connector)
    return await _show(
        page, connector, tool, await page.core.pipeline.resume(caller, waiting, wait=0)
    )


async def _show(
    page: Page, connector: Connector, tool: ToolReview, outcome: Outcome | None
) -> Response:
    inputs = schema_form.inputs(tool.accepted["inputSchema"])
    fields = ("account", "more", *(one.field for one in inputs))
    return await render_tab(
        page,
        "connectors/try_it.html",
        connector,
        tool=tool,
        inputs=inputs,
        typed={field: page.form.raw(field) for field in fields},
        outcome=outcome,
        ending=outcome and name_of(outcome),
        as_json=partial(json.dumps, indent=2, ensure_ascii=False),
    )
