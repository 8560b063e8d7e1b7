"""A connector's Rules tab: list, write and try its rules on arguments."""

import re
from typing import Any

import msgspec
from msgspec.structs import replace
from starlette.responses import JSONResponse, Response

from trunkline import policy
from trunkline.connectors import Connector, review, rules
from trunkline.connectors.rules import RuleEntry, Subjects
from trunkline.errors import NotFound, Problem
from trunkline.identity import Caller, accounts
from trunkline.policy import ArgumentFacts, ConnectionState
from trunkline.policy.rules import TESTS, Condition, apply, for_tool, matches_name
from trunkline.protocol import decode_json
from trunkline.store import Tx
from trunkline.web import Page
from trunkline.web.forms import Form
from trunkline.web.pages.connectors import SharedConnector, for_admins, render_tab

# Each example has its name, the arguments that it looks for, and its test.
EXAMPLES = {
    "recipients": ("Mail stays in the company", ("to", "cc", "bcc", "recipients"), "domain"),
    "listed": ("Only these repositories or channels", ("repo", "channel", "channel_id"), "one_of"),
    "folder": ("Only under this folder", ("path", "source", "destination"), "under"),
}


@for_admins.get("/{connector_id}/rules")
async def list_rules(page: Page, connector: SharedConnector) -> Response:
    paths = await rules.cached_argument_paths(page.core.cache, connector.id)

    def read(tx: Tx) -> dict[str, Any]:
        return {
            "rules": [rules.written(tx, rule) for rule in connector.rules],
            "warnings": rules.warnings(tx, connector.id, connector.rules, paths),
            "tools": list(paths),
        }

    values = await page.db.read(read)
    return await render_tab(page, "connectors/rules.html", connector, examples=EXAMPLES, **values)


@for_admins.get("/{connector_id}/rules/one")
async def rule_form(
    page: Page, connector: SharedConnector, name: str = "", example: str = ""
) -> Response:
    paths = await rules.cached_argument_paths(page.core.cache, connector.id)
    entry = RuleEntry(name="", tools=(), unless=(Condition(arguments=()),), then="refuse")
    if name:
        if (stored := next((rule for rule in connector.rules if rule.name == name), None)) is None:
            raise NotFound("There is no such rule. It may have been renamed or removed.")
        entry = await page.db.read(rules.written, stored)
    elif example in EXAMPLES:
        entry = _example(example, paths, page.settings.company_domains)
    values = {"rule": entry, "replacing": name, "tools": list(paths), "tests": TESTS}
    return await render_tab(page, "connectors/rule.html", connector, **values)


@for_admins.get("/{connector_id}/rules/arguments")
async def arguments(page: Page, connector: SharedConnector, tools: str = "") -> Response:
    """List the argument paths of the tools that have been typed into the rule form so far."""
    paths = await rules.cached_argument_paths(page.core.cache, connector.id)
    named = [name for name in paths if any(matches_name(it, name) for it in _listed(tools)[:50])]
    return JSONResponse(
        sorted({path for name in named for path in paths[name]})[: rules.MOST_PATHS]
    )


@for_admins.post("/{connector_id}/rules")
async def save(page: Page, connector: SharedConnector) -> Response:
    await page.db.write(
        rules.put, connector.id, _entry(page.form), page.form.text("replacing") or None
    )
    return page.redirect(f"{connector.page_path}/rules", "Rule saved.")


@for_admins.post("/{connector_id}/rules/remove")
async def remove(page: Page, connector: SharedConnector) -> Response:
    await page.db.write(rules.put, connector.id, None, page.form.text("name"))
    return page.back("Rule removed.")


@for_admins.post("/{connector_id}/rules/try")
async def try_arguments(page: Page, connector: SharedConnector) -> Response:
    """Return the policy's decision on a sample call, without making the call.

    If the form holds a rule, it is applied as if it were saved.
    """
    form = page.form
    if "then" in form:
        others = [rule for rule in connector.rules if rule.name != form.text("replacing")]
        connector = replace(
            connector, rules=(*others, await page.db.read(rules.checked, _entry(form)))
        )
    person = await page.db.read(accounts.by_email_or_id, form.text("as") or page.person.id)
    given = decode_json((form.text("try_arguments") or "{}").encode())
    if not isinstance(given, dict):
        raise Problem('Write the arguments as a JSON object, such as {"to": "ana@example.com"}.')
    tool = await page.db.read(_tool, connector, form.text("try_tool"))
    context = await page.core.pipeline.context_of(Caller.looking(person.id))
    # Assume a working connection, so that a missing account does not hide what the rules decide.
    facts = replace(context.policy_input(connector, None), connection=ConnectionState.WORKING)
    ruling = apply(for_tool(facts.rules, tool.name), given)
    decision = policy.decide(facts, tool, ArgumentFacts(ruling=ruling))
    rule = f"The rule “{ruling.name}” applies." if ruling.effect else "No rule applies."
    rule = "" if decision.reason is policy.Reason.RULE else rule
    why = policy.explain(decision, facts, connector.name).why
    return JSONResponse({"verdict": decision.verdict, "rule": rule, "why": why})


def _tool(tx: Tx, connector: Connector, name: str) -> policy.ToolRules:
    names = [it for it in review.tool_names(tx, connector.id) if it.casefold() == name.casefold()]
    for tool in review.listed(tx, connector.id, names):
        return tool.rules
    raise Problem(f"Choose one of the tools of {connector.name}.")


def _example(key: str, paths: dict[str, list[str]], domains: tuple[str, ...]) -> RuleEntry:
    """Build an example rule for the connector's tools that take the example's arguments."""
    name, wanted, test = EXAMPLES[key]
    tools = tuple(tool for tool, offered in paths.items() if set(wanted) & set(offered))
    arguments = tuple(it for it in wanted if any(it in paths[tool] for tool in tools)) or wanted
    values: dict[str, Any] = {test: domains if test == "domain" else ()}
    condition = Condition(arguments=arguments, **values)
    return RuleEntry(name=name, tools=tools[:50], unless=(condition,), then="refuse")


def _entry(form: Form) -> RuleEntry:
    rows = (_condition(form, row) for row in range(rules.MOST_CONDITIONS))
    conditions = tuple(filter(None, rows))
    applies = form.choice("applies", "when", "unless", "always")
    if applies != "always" and not conditions:
        raise Problem("Fill in a condition, or choose Always.", field="arguments_0")
    subjects: Subjects | tuple[str, ...] | None = _listed(form.text("for")) or None
    return RuleEntry(
        name=form.text("name"),
        tools=_listed(form.text("tools")),
        subjects=subjects,
        when=conditions if applies == "when" else (),
        unless=conditions if applies == "unless" else (),
        then=msgspec.convert(form.choice("then", "refuse", "ask", "allow"), Any),
        even_with_private_content=form.flag("even_with_private_content"),
    )


def _condition(form: Form, row: int) -> Condition | None:
    arguments, text = _listed(form.text(f"arguments_{row}")), form.text(f"values_{row}")
    if not (arguments or text):
        return None
    test = form.choice(f"test_{row}", *TESTS)
    value: Any = tuple(form.lines(f"values_{row}"))
    if test == "matches":
        value = text
    elif test in ("domain", "host"):
        value = tuple(form.words(f"values_{row}"))
    elif test == "at_most":
        if not re.fullmatch(r"-?\d{1,15}(\.\d{1,15})?", text):
            raise Problem("Enter a number, with a point for decimals.", field=f"values_{row}")
        value = float(text)
    return Condition(arguments=arguments, **{test: value})


def _listed(text: str) -> tuple[str, ...]:
    return tuple(filter(None, map(str.strip, re.split(r"[,;\n]", text))))
