"""Try it: build a form from a tool's input schema, and make one real call with its values.

The call goes through the pipeline under the chat's rules. A property that has no simple input is
typed as JSON.
"""

from typing import Any, Literal, NamedTuple

import msgspec
from starlette.responses import Response

from trunkline.calls import Call, Outcome, answers
from trunkline.calls.call import name_of
from trunkline.connectors import Connector, connectors
from trunkline.connectors.review import ToolReview
from trunkline.errors import Problem
from trunkline.protocol import Json, decode_json, of_type
from trunkline.protocol.large_json import TooDeep
from trunkline.web import Page
from trunkline.web.forms import Form
from trunkline.web.pages.connectors import (
    ManagedConnector,
    for_both,
    render_tab,
    try_it_caller,
)
from trunkline.web.pages.connectors.tools import reviewed

MOST_INPUTS = 100


class Input(NamedTuple):
    """One property of the input schema, as a form input."""

    field: str  # the input's name, made from its position because `name` can be any text
    name: str
    kind: Literal["text", "number", "choice", "json"]
    hint: str
    required: bool
    choices: list[Any]

    @property
    def options(self) -> list[tuple[str, str]]:
        words = (value if isinstance(value, str) else _json(value) for value in self.choices)
        return [("", ""), *((str(number), text) for number, text in enumerate(words))]


@for_both("GET", "/{connector_id}/tools/try")
async def blank_form(page: Page, connector: ManagedConnector, name: str = "") -> Response:
    return await _show(page, connector, await reviewed(page, connector, name), None)


@for_both("POST", "/{connector_id}/tools/try")
async def run(page: Page, connector: ManagedConnector, name: str = "") -> Response:
    form = page.form
    tool = await reviewed(page, connector, name)
    arguments = _arguments(form, tool.accepted["inputSchema"])
    call = Call(name, arguments, connector.id, form.text("account") or None)
    outcome = await page.core.pipeline.call(try_it_caller(page, connector), call)
    return await _show(page, connector, tool, outcome)


@for_both("POST", "/{connector_id}/tools/try/resume")
async def resume(page: Page, connector: ManagedConnector, name: str = "") -> Response:
    waiting = page.form.text("waiting")
    tool, caller = await reviewed(page, connector, name), try_it_caller(page, connector)
    outcome = await page.core.pipeline.resume(caller, waiting, wait=0)
    return await _show(page, connector, tool, outcome)


def _inputs(schema: Json) -> list[Input]:
    described = list(of_type(dict, schema.get("properties")).items())
    required = of_type(list, schema.get("required"))
    return [
        _input(f"argument-{number}", name, of_type(dict, part), name in required)
        for number, (name, part) in enumerate(described[:MOST_INPUTS])
    ]


def _arguments(form: Form, schema: Json) -> Json:
    """Read the tool's arguments. Empty inputs are left out, and the JSON in `more` is added."""
    more = _parsed(form, "more", "Enter a JSON object.") if form.text("more") else {}
    if not isinstance(more, dict):
        raise Problem('Enter a JSON object, such as {"limit": 5}.', field="more")
    return {one.name: _value(form, one) for one in _inputs(schema) if form.text(one.field)} | more


def _input(field: str, name: str, part: Any, required: bool) -> Input:
    match part:
        case {"anyOf": [dict(one), {"type": "null"}] | [{"type": "null"}, dict(one)]}:
            part = one | part
        case {"type": [one, "null"] | ["null", one]}:
            part = part | {"type": one}
    hint = str(part.get("description") or "")[:500]
    if part.get("default") not in (None, ""):
        hint += f" Default: {_json(part['default'])[:100]}."
    match part:
        case {"enum": [*choices]} if choices:
            return Input(field, name, "choice", hint, required, choices)
        case {"type": "boolean"}:
            return Input(field, name, "choice", hint, required, [True, False])
        case {"type": "string"}:
            return Input(field, name, "text", hint, required, [])
        case {"type": "integer" | "number"}:
            return Input(field, name, "number", hint, required, [])
    return Input(field, name, "json", f"{hint} As JSON.", required, [])


def _value(form: Form, one: Input) -> Any:
    match one.kind:
        case "text":
            return form.raw(one.field).replace("\r\n", "\n")
        case "choice":
            return one.choices[int(form.choice(one.field, *map(str, range(len(one.choices)))))]
        case "number":
            return _parsed(form, one.field, "Enter a number, such as 12 or 0.5.")
    return _parsed(form, one.field, 'Enter JSON, such as ["a", "b"] or {"key": 1}.')


def _parsed(form: Form, field: str, advice: str) -> Any:
    try:
        return decode_json(form.text(field).encode())
    except TooDeep as deep:
        raise Problem(deep.message, field=field) from None
    except Problem:
        raise Problem(advice, field=field) from None


def _json(value: Any) -> str:
    return msgspec.json.encode(value).decode()


async def _show(
    page: Page, connector: Connector, tool: ToolReview, outcome: Outcome | None
) -> Response:
    if outcome:  # reload: the call may have recorded that the server accepts or refuses the key
        connector = await page.db.read(connectors.get, connector.id)
    inputs = _inputs(tool.accepted["inputSchema"])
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
        as_json=answers.as_indented_json,
    )
