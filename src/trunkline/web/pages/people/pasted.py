"""Finds the people whose addresses were typed or pasted into a form's `people` field."""

from trunkline.errors import Problem
from trunkline.identity import accounts
from trunkline.identity.signin import address_lists
from trunkline.store import Tx
from trunkline.web.forms import Form

MOST_NAMED = 5


def addressees(form: Form) -> list[address_lists.Addressee]:
    try:
        return address_lists.parse(form.raw("people"))
    except Problem as problem:
        raise Problem(problem.message, field="people") from None


def person_ids(tx: Tx, form: Form) -> list[str]:
    emails = [listed.email for listed in addressees(form)]
    known = accounts.ids_by_email(tx, emails)
    if unknown := [email for email in emails if email not in known]:
        more = f" and {len(unknown) - MOST_NAMED} more" if unknown[MOST_NAMED:] else ""
        raise Problem(
            f"Nobody here has the address {', '.join(unknown[:MOST_NAMED])}{more}. "
            "Check the spelling, or invite them first.",
            field="people",
        )
    return [known[email] for email in emails]
