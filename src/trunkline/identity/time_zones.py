"""A person's time zone: learnt from their browser once, and after that changed only by choice.

It does not follow the browser, so that a trip or a borrowed computer does not change what "today"
means to the person's tasks and chat apps.
"""

from functools import cache
from zoneinfo import available_timezones

from trunkline.errors import Problem
from trunkline.identity import accounts
from trunkline.identity.tables import people
from trunkline.store import Tx


@cache
def names() -> dict[str, str]:
    """Each IANA name, by its lower case."""
    return {name.lower(): name for name in sorted(available_timezones() - {"localtime", "Factory"})}


def checked(typed: str) -> str:
    """The IANA name of a zone that was typed in any letter case, with spaces or underscores."""
    if name := _find(typed):
        return name
    raise Problem("Choose a time zone, such as Europe/Paris or UTC.", field="time_zone")


def choose(tx: Tx, person_id: str, typed: str) -> None:
    tx.execute(people.update().filter_by(id=person_id).values(time_zone=checked(typed)))
    tx.touch(accounts.scope(person_id))


def learn(tx: Tx, person_id: str, reported: str) -> None:
    """Takes a browser's zone for a person who has none.

    One that we do not know is passed over. So is UTC, which browsers give to hide the real one.
    """
    unset = people.update().filter_by(id=person_id, time_zone=None)
    name = _find(reported)
    if name not in (None, "UTC") and tx.execute(unset.values(time_zone=name)).rowcount:
        tx.touch(accounts.scope(person_id))


def _find(typed: str) -> str | None:
    return names().get("_".join(typed.lower().split()))
