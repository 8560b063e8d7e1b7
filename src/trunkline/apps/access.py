"""What an app grants its own people, by the host's ids."""

from msgspec import Struct
from sqlalchemy import ColumnElement, Table, select

from trunkline.apps import directory
from trunkline.connectors import grants
from trunkline.connectors.tables import grants as grants_table
from trunkline.identity import teams
from trunkline.identity.tables import people
from trunkline.identity.tables import teams as teams_table
from trunkline.store import Tx


class AppAccess(Struct, frozen=True, forbid_unknown_fields=True):
    """Replaced whole. `everyone` means all of this app's people, and nobody else."""

    everyone: bool = False
    people: list[str] = []
    groups: list[str] = []
    workspaces: list[str] = []


def read(tx: Tx, app_id: str, connector_id: str) -> AppAccess:
    def granted(table: Table, *conditions: ColumnElement[bool]) -> list[str]:
        subjects = select(grants_table.c.subject).filter_by(
            connector_id=connector_id, app_id=app_id
        )
        named = select(table.c.external_id).where(table.c.id.in_(subjects), *conditions)
        return sorted(filter(None, tx.scalars(named)))

    return AppAccess(
        grants.read(tx, connector_id, app_id).everyone,
        granted(people),
        granted(teams_table, teams_table.c.kind == "group"),
        granted(teams_table, teams_table.c.kind == "workspace"),
    )


def replace(tx: Tx, app_id: str, connector_id: str, wanted: AppAccess) -> AppAccess:
    team_ids = {teams.id_of(tx, "group", each, app_id) for each in set(wanted.groups)}
    team_ids |= {teams.id_of(tx, "workspace", each, app_id) for each in set(wanted.workspaces)}
    persons = frozenset(directory.person_ids(tx, app_id, wanted.people, "people").values())
    granted = grants.Grants(everyone=wanted.everyone, people=persons, teams=frozenset(team_ids))
    grants.replace(tx, connector_id, granted, app_id)
    return read(tx, app_id, connector_id)
