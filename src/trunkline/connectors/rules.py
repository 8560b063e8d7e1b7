"""Store a connector's rules on arguments, and convert them from and to the form that admins write.

The written form names people by address and groups by name. The stored form, `policy.rules.Rule`,
holds their ids, so that a rule survives a renaming.
"""

import re
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from trunkline.connectors import connectors, review, tools
from trunkline.connectors.tables import argument_rules
from trunkline.errors import Problem, suggestion
from trunkline.identity import accounts, audit, service_accounts, teams
from trunkline.identity.names import clean_name
from trunkline.policy.rules import TESTS, Condition, Effect, Rule, compile_test, matches_name
from trunkline.protocol import Json, of_type
from trunkline.protocol.json_schema import resolve
from trunkline.store import Cache, Tx

MOST_RULES = 200
MOST_CONDITIONS = 10
MOST_VALUES = 1000
LONGEST_VALUE = 1000
MOST_PATHS = 200
_DNS_NAME = re.compile(r"(?:\*\.)?(?:[\w-]+\.)*[\w-]+(?::\d{1,5})?|\[[\da-f:]+\](?::\d{1,5})?")

ArgumentPaths = dict[str, list[str]]  # by tool name


class Subjects(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    people: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    service_accounts: tuple[str, ...] = ()


class RuleEntry(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """A rule on arguments. `for` may also be one list of addresses and names."""

    name: str
    tools: tuple[str, ...]
    subjects: Subjects | tuple[str, ...] | None = msgspec.field(default=None, name="for")
    when: tuple[Condition, ...] = ()
    unless: tuple[Condition, ...] = ()
    then: Effect
    even_with_private_content: bool = False


def replace_all(tx: Tx, connector_id: str, rules: Sequence[Rule]) -> bool:
    """Set a connector's rules, and return whether that changed them."""
    connectors.lock(tx, connector_id)
    before = connectors.get(tx, connector_id).rules
    if len(rules) > MOST_RULES:
        raise Problem(f"A connector can have at most {MOST_RULES} rules.", field="rules")
    names = [rule.name.casefold() for rule in rules]
    if twice := next((rule.name for rule in rules if names.count(rule.name.casefold()) > 1), None):
        raise Problem(f"Two rules are called {twice}. Give each its own name.", field="name")
    if tuple(rules) == before:
        return False
    tx.upsert(argument_rules, connector_id=connector_id, rules=msgspec.to_builtins(rules))
    connectors.touch(tx, connector_id)
    old, new = ({rule.name: rule for rule in each} for each in (before, rules))
    for name in old | new:
        if old.get(name) != new.get(name):
            verb = "added" if name not in old else "changed" if name in new else "removed"
            audit.record(tx, f"{verb} a rule of", connector_id, name)
    return True


def put(tx: Tx, connector_id: str, entry: RuleEntry | None, replacing: str | None = None) -> None:
    """Add a rule, replace the one called `replacing` or, with no `entry`, remove that one."""
    connectors.lock(tx, connector_id)
    rules = list(connectors.get(tx, connector_id).rules)
    names = [rule.name for rule in rules]
    if replacing is not None and replacing not in names:
        raise Problem("That rule has been renamed or removed meanwhile. Reload the page.")
    start = len(rules) if replacing is None else names.index(replacing)
    rules[start : start + 1] = [checked(tx, entry)] if entry else []
    replace_all(tx, connector_id, rules)


def checked(tx: Tx, entry: RuleEntry) -> Rule:
    """Validate a written rule, and return it in the form in which it is stored."""
    if entry.when and entry.unless:
        raise Problem("A rule has `when` or `unless`, not both. Make two rules.", field="unless")
    if len(entry.when or entry.unless) > MOST_CONDITIONS:
        raise Problem(f"A rule can have at most {MOST_CONDITIONS} conditions.")
    if entry.even_with_private_content and entry.then != "allow":
        field = "even_with_private_content"
        raise Problem("Only a rule that allows can lift the private-content rule.", field=field)
    return Rule(
        name=clean_name(entry.name),
        tools=_listed(entry.tools, "tools", "Name at least one tool, or * for all."),
        subjects=None if entry.subjects is None else _subject_ids(tx, entry.subjects),
        when=tuple(map(_checked_condition, entry.when)),
        unless=tuple(map(_checked_condition, entry.unless)),
        then=entry.then,
        even_with_private_content=entry.even_with_private_content,
    )


def written(tx: Tx, rule: Rule) -> RuleEntry:
    """Convert a stored rule to its written form. People and groups that are gone are left out."""
    subjects = None
    if rule.subjects is not None:
        people = accounts.by_ids(tx, rule.subjects).values()
        subjects = Subjects(
            people=tuple(sorted(person.email for person in people if person.email)),
            service_accounts=tuple(sorted(p.label for p in people if p.owner_id and p.active)),
            groups=tuple(sorted(team.name for team in teams.by_ids(tx, rule.subjects))),
        )
    fields: dict[str, Any] = msgspec.structs.asdict(rule) | {"subjects": subjects}
    return RuleEntry(**fields)


def warnings(
    tx: Tx, connector_id: str, rules: Collection[Rule], known: ArgumentPaths | None = None
) -> dict[str, list[str]]:
    """Flag, by rule name, each tool or argument that the connector is not known to have.

    Pass the result of `cached_argument_paths` as `known` to avoid reading every definition.
    """
    if known is None:
        known = argument_paths_by_tool(tx, connector_id) if rules else {}
    patterns = {pattern for rule in rules for pattern in rule.tools}
    named = {it: [name for name in known if matches_name(it, name)] for it in patterns}
    found: dict[str, list[str]] = {}
    for rule in rules:
        flags = found[rule.name] = []
        for pattern in rule.tools if known else ():
            if not named[pattern]:
                flags.append(f"No tool is called {pattern}. {suggestion(pattern, known)}".strip())
        offered = [known[name] for pattern in rule.tools for name in named[pattern]]
        paths = set().union(*offered)
        for path in (path for each in rule.when or rule.unless for path in each.arguments):
            if offered and path not in paths:
                hint = suggestion(path, paths)
                flags.append(f"None of its tools has an argument {path}. {hint}".strip())
        if written(tx, rule).subjects == Subjects():
            flags.append("Everyone whom it was for is gone, so it applies to nobody.")
    return found


async def cached_argument_paths(cache: Cache, connector_id: str) -> ArgumentPaths:
    return await cache.get(tools.scope(connector_id), argument_paths_by_tool, connector_id)


def argument_paths_by_tool(tx: Tx, connector_id: str) -> ArgumentPaths:
    """List the dotted paths of each tool's arguments."""
    return {
        tool.rules.name: _paths((tool.accepted or {}).get("inputSchema") or {})
        for tool in review.listed(tx, connector_id)
    }


def _paths(root: Json) -> list[str]:
    found: dict[str, None] = {}
    unread: list[tuple[str, Any]] = [("", root)]
    for visited, (path, schema) in enumerate(unread):
        if visited > 10 * MOST_PATHS or len(found) >= MOST_PATHS:
            break
        if not isinstance(schema, dict) or path.count(".") > 4:
            continue
        unread += [(path, resolve(root, schema.get("$ref"))), (path, schema.get("items"))]
        for choices in map(schema.get, ("anyOf", "oneOf", "allOf")):
            unread += [(path, choice) for choice in of_type(list, choices)]
        for name, inner in of_type(dict, schema.get("properties")).items():
            found[path + name] = None
            unread.append((f"{path}{name}.", inner))
    return list(found)


def _checked_condition(condition: Condition) -> Condition:
    given = [test for test in TESTS if getattr(condition, test) is not None]
    if len(given) != 1:
        raise Problem(f"Give each condition exactly one test of: {', '.join(TESTS)}.")
    test, value = given[0], getattr(condition, given[0])
    if isinstance(value, tuple):
        value = _listed(value, test, f"List at least one value for {test}.")
    if test in ("domain", "host"):
        value = tuple(map(_dns_name, value))
    elif test == "matches" and not 0 < len(value) <= LONGEST_VALUE:
        raise Problem(f"A pattern has from 1 to {LONGEST_VALUE:,} characters.", field=test)
    elif test == "at_most" and not abs(value) < 1e300:
        raise Problem("at_most must be a number.", field=test)
    arguments = _listed(condition.arguments, "arguments", "Name at least one argument.")
    condition = replace(condition, arguments=arguments, **{test: value})
    try:
        compile_test(condition)
    except ValueError:
        raise Problem(
            "That pattern cannot be used. Check its brackets. Look-around and back-references are "
            "not allowed, because matching must take linear time.",
            field=test,
        ) from None
    return condition


def _listed(values: Iterable[str], field: str, if_empty: str) -> tuple[str, ...]:
    found = tuple(dict.fromkeys(filter(None, map(str.strip, values))))
    if not found:
        raise Problem(if_empty, field=field)
    if len(found) > MOST_VALUES or max(map(len, found)) > LONGEST_VALUE:
        most = f"{MOST_VALUES:,} entries of {LONGEST_VALUE:,} characters"
        raise Problem(f"{field} can have at most {most}.", field=field)
    if not all(map(str.isprintable, found)):
        raise Problem(f"An entry of {field} holds a hidden character. Type it again.", field=field)
    return found


def _dns_name(text: str) -> str:
    """Read a domain or host as people type it, such as `@Example.com` or `https://example.com/`."""
    name = text.lower().rpartition("://")[2].removeprefix("*@").removeprefix("@").rstrip("/.")
    try:
        if _DNS_NAME.fullmatch(name):
            return name.encode("idna").decode()
    except UnicodeError:
        pass
    raise Problem(f"{text[:100]} is not a name such as example.com or *.example.com.")


def _subject_ids(tx: Tx, given: Subjects | tuple[str, ...]) -> frozenset[str]:
    if isinstance(given, Subjects):
        names = [*given.people, *given.service_accounts]
        ids = {accounts.by_email_or_id(tx, name.strip()).id for name in names}
        ids |= {teams.id_of(tx, "group", name) for name in given.groups}
    else:
        ids = {_subject_id(tx, name.strip()) for name in given if name.strip()}
    if not ids:
        raise Problem("Say whom the rule is for, or leave `for` out for everyone.", field="for")
    return frozenset(ids)


def _subject_id(tx: Tx, name: str) -> str:
    if account := service_accounts.find(tx, name):
        if teams.find_id(tx, "group", name):
            raise Problem(
                f"{name} is both a group and a service account. Rename the group.", field="for"
            )
        return account.id
    return accounts.by_email(tx, name).id if "@" in name else teams.id_of(tx, "group", name)
