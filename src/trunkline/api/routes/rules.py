"""Routes for a connector's rules on arguments."""

from msgspec import Struct

from trunkline.api.authentication import AsPerson, Audience
from trunkline.api.routing import Router
from trunkline.api.schemas import Body
from trunkline.connectors import connectors, rules
from trunkline.connectors.rules import RuleEntry
from trunkline.store import Tx

route = Router("Rules", {"/admin/connectors/{connector}/rules": Audience.ADMIN})


class NewRules(Body, frozen=True):
    rules: list[RuleEntry]


class Rules(Struct):
    """`warnings` lists, by rule name, the tools and arguments that are not known to exist."""

    rules: list[RuleEntry]
    warnings: dict[str, list[str]]


@route("GET")
async def list_rules(by: AsPerson, connector: str) -> Rules:
    """The connector's rules on arguments. Their order does not matter."""
    await connectors.managed(by.core.cache, by.person, connector)
    paths = await rules.cached_argument_paths(by.core.cache, connector)
    return await by.db.read(_read, connector, paths)


@route("PUT")
async def set_rules(by: AsPerson, connector: str, body: NewRules) -> Rules:
    """Replace all of the connector's rules on arguments."""
    await connectors.managed(by.core.cache, by.person, connector)

    def save(tx: Tx) -> None:
        rules.replace_all(tx, connector, [rules.checked(tx, entry) for entry in body.rules])

    await by.db.write(save)
    return await list_rules(by, connector)


def _read(tx: Tx, connector_id: str, paths: rules.ArgumentPaths) -> Rules:
    stored = connectors.get(tx, connector_id).rules
    flagged = rules.warnings(tx, connector_id, stored, paths)
    written = [rules.written(tx, rule) for rule in stored]
    return Rules(written, {name: flags for name, flags in flagged.items() if flags})
