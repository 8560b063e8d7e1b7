"""Grants an imported connector whole, to the people who had any of its tools."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatch

from trunkline.connectors import grants
from trunkline.connectors.holds import ALL_TOOLS, NO_TOOLS, ToolNames
from trunkline.provisioning import access_review
from trunkline.provisioning.access_review import ADMINS, EVERYONE, Gain
from trunkline.provisioning.importing.servers import Server
from trunkline.provisioning.importing.sheet import Subject
from trunkline.provisioning.roster import Roster
from trunkline.store import Tx

MOST_NAMED = 3


def grant(
    tx: Tx,
    roster: Roster,
    connector_id: str,
    server: Server,
    rows: Mapping[Subject, ToolNames],
    listed: Sequence[str],
) -> tuple[str, list[Gain]]:
    """Who has it, in words, and who gains tools. `listed` are the server's tools, if read."""
    stated = {**rows, **{Subject("group", name): ALL_TOOLS for name in server.groups}}
    if server.everyone:
        stated[Subject("everyone")] = ALL_TOOLS
    spelling = _spellings(server.key, listed)
    most = _respelled(server.tools, spelling) & ~_ignored(server.ignored, listed)
    had, ids = {ADMINS: most}, {kind: set[str]() for kind in ("person", "group", "everyone")}
    for (kind, name), tools in stated.items():
        if kind == "everyone":
            subject_id = EVERYONE
        else:
            subject_id = roster.person_id(name) if kind == "person" else roster.team_id(kind, name)
        ids[kind].add(subject_id)
        had[subject_id] = had.get(subject_id, NO_TOOLS) | (_respelled(tools, spelling) & most)
    wanted = grants.Grants(
        everyone=bool(ids["everyone"]),
        people=frozenset(ids["person"]),
        teams=frozenset(ids["group"]),
    )
    grants.replace(tx, connector_id, wanted)
    limited = any(tools != ALL_TOOLS for tools in had.values())
    gains = access_review.begin(tx, connector_id, had) if limited else []
    return _in_words(list(stated)), gains


def _spellings(key: str, listed: Sequence[str]) -> dict[str, str]:
    """The names that other products show for a tool, which is what people copy into a list."""
    forms = ("mcp__{1}__{0}", "{0}_mcp_{1}", "{1}__{0}", "{1}-{0}", "{0}")
    loose = {form.format(name, key).lower(): name for form in forms for name in listed}
    return loose | {name: name for name in listed}


def _respelled(tools: ToolNames, spelling: Mapping[str, str]) -> ToolNames:
    names = (spelling.get(name) or spelling.get(name.lower(), name) for name in tools.names)
    return ToolNames(frozenset(names), tools.all_but)


def _ignored(patterns: Sequence[str], listed: Sequence[str]) -> ToolNames:
    if not listed:  # any tool may turn out to match a wildcard
        return ALL_TOOLS if any("*" in p for p in patterns) else ToolNames(frozenset(patterns))
    matching = (name for name in listed if any(fnmatch(name.lower(), p.lower()) for p in patterns))
    return ToolNames(frozenset(matching))


def _in_words(subjects: Sequence[Subject]) -> str:
    if Subject("everyone") in subjects:
        return "everyone"
    names = sorted({s.name.lower(): s.name for s in subjects}.values(), key=str.lower)
    more = f" and {len(names) - MOST_NAMED:,} more" if len(names) > MOST_NAMED else ""
    return ", ".join(names[:MOST_NAMED]) + more or "admins only"
