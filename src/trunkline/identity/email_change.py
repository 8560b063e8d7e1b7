"""Gives a person another address. All that they have is kept under their id, and so stays."""

from sqlalchemy.exc import IntegrityError

from trunkline.errors import Problem
from trunkline.identity import accounts, audit
from trunkline.identity.names import clean_email
from trunkline.identity.signin import directory, history, identities, links, provider
from trunkline.identity.tables import people
from trunkline.store import Tx


def change_email(tx: Tx, person_id: str, text: str) -> bool:
    """Returns whether the address is another than before."""
    person, email = directory.get(tx, person_id), clean_email(text)
    if email == person.email:
        return False
    _keep_a_way_in(tx, person.id, email)
    links.revoke(tx, person.id)  # they went to a mailbox that may be somebody else's
    # Not one who was deleted meanwhile, whose address has just been freed.
    them = people.update().where(people.c.id == person.id, people.c.email.is_not(None))
    try:
        tx.execute(them.values(email=email))
    except IntegrityError:
        raise Problem(
            f"Someone here already has the address {email}. If that is a second account of the "
            "same person, delete it first.",
            field="email",
        ) from None
    history.note_address_change(tx, person.id, audit.actor.get())
    identities.forget_unbound(tx, person.id)
    tx.touch(accounts.scope(person.id))
    audit.record(tx, "changed the address of", person.label, f"to {email}")
    return True


def _keep_a_way_in(tx: Tx, person_id: str, email: str) -> None:
    saved, past = provider.saved.read(tx), history.of(tx, person_id)
    if not (saved and saved.domains and past.used_provider) or past.has_password:
        return
    if (domain := email.partition("@")[2]) not in saved.domains:
        raise Problem(
            f"They sign in only through {saved.name}, where {domain} is not an allowed domain. "
            "Allow it first, under Admin › System › Sign-in.",
            field="email",
        )
