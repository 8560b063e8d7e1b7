"""Export the installation as a setup file, with a `${NAME}` in place of each secret."""

from typing import Any, NamedTuple

import msgspec
import yaml

from trunkline.audit_stream import streams
from trunkline.connectors import Connector, connectors, drafts, grants, review, rules, tool_rules
from trunkline.connectors.auth import SECRET_FIELDS
from trunkline.gateway import client_governance
from trunkline.identity import Person, accounts, service_accounts, teams
from trunkline.provisioning import access_review
from trunkline.provisioning.redaction import Placeholders, escaped
from trunkline.provisioning.sections import SECTIONS
from trunkline.store import Tx

Teams = dict[str, teams.Team]


class Export(NamedTuple):
    setup: dict[str, Any]
    variables: list[str]

    def as_yaml(self) -> str:
        names = "".join(f"#   {name}\n" for name in self.variables)
        heading = names and f"# Set these variables before `trunkline apply`:\n{names}"
        dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
        style: dict[str, Any] = {"sort_keys": False, "default_flow_style": None, "width": 100}
        text: str = yaml.dump(self.setup, Dumper=dumper, allow_unicode=True, **style)
        if not text.replace("\n", "").isprintable():  # nothing in the file may be invisible
            text = yaml.dump(self.setup, Dumper=dumper, **style)
        return heading + text


def export(tx: Tx) -> Export:
    """Build the setup file. It leaves out apps' people and members' own connectors."""
    placeholders = Placeholders()
    ours = {team.id: team for team in teams.listed(tx, "group") + teams.listed(tx, "workspace")}
    everyone = accounts.with_email(tx)
    emails = {person.id: person.label for person in everyone}
    shared = [connector for connector in connectors.by_id(tx).values() if not connector.owner_id]
    # A connector that reuses another connector's OAuth client must come after that connector.
    shared.sort(key=lambda connector: connector.auth.client_of is not None)
    in_review = access_review.pending(tx)

    def entry(connector: Connector) -> dict[str, Any]:
        described = _connector(connector, placeholders)
        # A setup file cannot express an open access review, so omit the grants that await review.
        if connector.id not in in_review:
            described["access"] = _access(tx, connector, emails, ours)
        return described | _given(tools=_tools(tx, connector), rules=_rules(tx, connector))

    setup = {name: section.export(tx, placeholders) for name, section in SECTIONS.items()} | {
        "groups": [team.name for team in ours.values() if team.kind == "group"],
        "workspaces": [team.name for team in ours.values() if team.kind == "workspace"],
        "people": [_person(person, ours) for person in everyone],
        "service_accounts": [
            _service_account(it, emails, ours) for it in service_accounts.listed(tx)
        ],
        "connectors": list(map(entry, shared)),
        "audit_streams": [_stream(each, placeholders) for each in streams.listed(tx)],
        "mcp_clients": [_client(each, placeholders) for each in client_governance.listed(tx)],
    }
    return Export(_literal(_given(**setup)), list(placeholders.names))


def _person(person: Person, ours: Teams) -> dict[str, Any]:
    roles = dict.fromkeys(person.editor_of, "editor") | dict.fromkeys(person.viewer_of, "viewer")
    return _given(
        email=person.email,
        name=person.name,
        role=person.role.value,
        groups=sorted(ours[team_id].name for team_id in person.groups - person.provided_groups),
        workspaces=dict(sorted((ours[team_id].name, role) for team_id, role in roles.items())),
    ) | ({} if person.active else {"active": False})


def _service_account(account: Person, emails: dict[str, str], ours: Teams) -> dict[str, Any]:
    groups = sorted(ours[team_id].name for team_id in account.groups)
    return _given(id=account.label, owner=emails[account.decider_id], groups=groups)


def _stream(stream: streams.Stream, placeholders: Placeholders) -> dict[str, Any]:
    collector = stream.collector
    return _given(
        id=stream.id,
        format=collector.format.value,
        url=placeholders.in_url(collector.url, stream.id),
        headers={name: placeholders.new(stream.id, name) for name in collector.headers},
        secret=collector.secret and placeholders.new(stream.id, "secret"),
    )


def _client(client: client_governance.Registered, placeholders: Placeholders) -> dict[str, Any]:
    secret = client.has_secret and placeholders.new(client.id, "secret")
    return _given(id=client.id, name=client.name, redirect_uris=client.redirect_uris, secret=secret)


def _connector(connector: Connector, placeholders: Placeholders) -> dict[str, Any]:
    plain = {name: getattr(connector, name) for name in drafts.PLAIN_FIELDS}
    described = _given(
        id=connector.id,
        catalog=connector.entry and connector.entry.id,
        name=connector.name,
        description=connector.description,
        url=placeholders.in_url(connector.url, connector.id),
        auth=_auth(connector, placeholders),
    ) | _openapi(connector, placeholders)
    surfaces = sorted(surface.value for surface in connector.surfaces)
    unchecked = {} if connector.checked else {"check": False}
    return described | plain | {"surfaces": surfaces} | unchecked


def _openapi(connector: Connector, placeholders: Placeholders) -> dict[str, Any]:
    if (source := connector.openapi) is None:
        return {}
    operations = msgspec.to_builtins(source.operations)
    for fixed in (edit.get("fixed", {}) for edit in operations.get("edits", {}).values()):
        for name, value in fixed.items():
            fixed[name] = placeholders.if_secret(connector.id, name, value)
    return {"operations": operations} | _given(
        openapi=placeholders.in_url(source.address, connector.id),
        openapi_document=source.uploaded().decode(),
    )


def _auth(connector: Connector, placeholders: Placeholders) -> dict[str, Any]:
    auth: dict[str, Any] = msgspec.to_builtins(connector.auth)
    for name in (name for name in SECRET_FIELDS if name in auth):
        auth[name] = placeholders.new(connector.id, name)
    if "headers" in auth:
        auth["headers"] = {name: placeholders.new(connector.id, name) for name in auth["headers"]}
    for name in (name for name in ("authorize_params", "token_params") if name in auth):
        pairs = auth[name].items()
        auth[name] = {key: placeholders.if_secret(connector.id, key, text) for key, text in pairs}
    return auth


def _access(tx: Tx, connector: Connector, emails: dict[str, str], ours: Teams) -> dict[str, Any]:
    granted = grants.read(tx, connector.id)
    named = [ours[team_id] for team_id in granted.teams]
    return _given(
        everyone=granted.everyone,
        people=sorted(emails[person_id] for person_id in granted.people & emails.keys()),
        service_accounts=[
            it.label for it in service_accounts.listed(tx) if it.id in granted.people
        ],
        groups=sorted(team.name for team in named if team.kind == "group"),
        workspaces=sorted(team.name for team in named if team.kind == "workspace"),
    )


def _tools(tx: Tx, connector: Connector) -> dict[str, Any]:
    """Return the rules of the tools that differ from their defaults."""
    chosen = review.waiting_choices(tx, connector)
    for tool in review.listed(tx, connector.id):
        now, start = tool.rules, tool_rules.starting_rules(tool.accepted, connector.entry)
        relabelled = now.kind is not start.kind
        if tool.listed and msgspec.structs.replace(now, locked=start.locked) != start:
            says_ask_first = relabelled or now.ask_first != start.ask_first
            chosen[now.name] = tool_rules.ToolChange(
                enabled=now.enabled,
                kind=now.kind if relabelled else None,
                ask_first=now.ask_first if says_ask_first else None,
                ask_every_time=now.ask_every_time or None,
            )
    return {name: msgspec.to_builtins(chosen[name]) for name in sorted(chosen)}


def _rules(tx: Tx, connector: Connector) -> list[Any]:
    """Return the rules on arguments, without any whose people and groups are all gone."""
    written = (rules.written(tx, rule) for rule in connector.rules)
    return [msgspec.to_builtins(each) for each in written if each.subjects != rules.Subjects()]


def _given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value}


def _literal(value: Any) -> Any:
    """Escape each `${` that is not a placeholder, so that `apply` does not expand it."""
    if isinstance(value, dict):
        return {key: _literal(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_literal(each) for each in value]
    return escaped(value) if isinstance(value, str) else value
