"""Reads the part of a form that says who may use a connector."""

from trunkline.connectors.grants import Grants
from trunkline.identity import teams
from trunkline.store import Tx
from trunkline.web.forms import Form
from trunkline.web.pages.people import pasted


def choices(tx: Tx) -> list[teams.Team]:
    return teams.listed(tx, "group") + teams.listed(tx, "workspace")


def read(tx: Tx, form: Form, before: Grants) -> Grants:
    """Returns the grants that the form asks for.

    Its text box adds people and removes none, since the People list beside it does that. That
    list is not shown under Everyone, so no grant by name passes into or out of that choice.
    """
    match form.choice("who", "admins", "everyone", "chosen"):
        case "admins":
            return Grants()
        case "everyone":
            return before if before.everyone else Grants(everyone=True, teams=before.teams)
    added = pasted.person_ids(tx, form) if form.text("people") else ()
    shown = frozenset() if before.everyone else before.people
    return Grants(people=shown.union(added), teams=frozenset(form.all("teams")))
