"""Reads the part of a form that says who may use a connector."""

from sqlalchemy import select

from trunkline.connectors.grants import Grants
from trunkline.errors import Problem
from trunkline.people import teams
from trunkline.people.signin import address_lists
from trunkline.people.tables import people
from trunkline.store import Tx
from trunkline.web.forms import Form


def choices(tx: Tx) -> list[teams.Team]:
    return teams.listed(tx, "group") + teams.listed(tx, "workspace")


def read(tx: Tx, form: Form, before: Grants) -> Grants:
    """The form adds people and removes none, since it cannot show thousands of them."""
    match form.choice("who", "admins", "everyone", "chosen"):
        case "admins":
            return Grants()
        case "everyone":
            return Grants(everyone=True, people=before.people, teams=before.teams)
    return Grants(people=before.people | _pasted(tx, form), teams=frozenset(form.all("teams")))


def _pasted(tx: Tx, form: Form) -> set[str]:
    if not form.text("people"):
        return set()
    try:
        emails = [listed.email for listed in address_lists.parse(form.raw("people"))]
    except Problem as problem:
        raise Problem(problem.message, field="people") from None
    known = dict(tx.all(select(people.c.email, people.c.id).where(people.c.email.in_(emails))))
    if unknown := [email for email in emails if email not in known]:
        more = f" and {len(unknown) - 5} more" if unknown[5:] else ""
        raise Problem(
            f"Nobody here has the address {', '.join(unknown[:5])}{more}. "
            "Check the spelling, or invite them first.",
            field="people",
        )
    return set(known.values())
