"""What an app grants its own people, by the host's ids."""

from msgspec import Struct
from sqlalchemy import select

from trunkline.apps import directory
from trunkline.connectors import grants
from trunkline.people import teams
from trunkline.people.tables import people
from trunkline.store import Tx


class AppAccess(Struct, frozen=True, forbid_unknown_fields=True):
    """Replaced whole. `everyone` means all of this app's people, and nobody else."""

    everyone: bool = False
    people: list[str] = []
    groups: list[str] = []
    workspaces: list[str] = []


def read(tx: Tx, app_id: str, connector_id: str) -> AppAccess:
    granted = grants.read(tx, connector_id, app_id)
    known = tx.all(select(people.c.id, people.c.external_id).filter_by(app_id=app_id))

    def named(kind: teams.Kind) -> list[str]:
        listed = teams.listed(tx, kind, app_id)
        return [team.external_id or "" for team in listed if team.id in granted.teams]

    persons = sorted(host_id for key, host_id in known if host_id and key in granted.people)
    return AppAccess(granted.everyone, persons, named("group"), named("workspace"))


def replace(tx: Tx, app_id: str, connector_id: str, wanted: AppAccess) -> AppAccess:
    team_ids = [teams.id_of(tx, "group", host_id, app_id) for host_id in wanted.groups]
    team_ids += [teams.id_of(tx, "workspace", host_id, app_id) for host_id in wanted.workspaces]
    persons = directory.person_ids(tx, app_id, wanted.people, "people")
    granted = grants.Grants(everyone=wanted.everyone, people=persons, teams=frozenset(team_ids))
    grants.replace(tx, connector_id, granted, app_id)
    return read(tx, app_id, connector_id)
