"""Decides whom the sign-in provider's word lets in, and as whom."""

import re
from collections.abc import Mapping
from typing import Any

from sqlalchemy import select

from trunkline.errors import Forbidden, Problem
from trunkline.identity import accounts, audit, teams
from trunkline.identity.accounts import Person
from trunkline.identity.names import LONGEST_NAME, clean_email
from trunkline.identity.signin import first_admin, history, identities, links, recovery, sessions
from trunkline.identity.signin.provider import GOOGLE, Provider, saved
from trunkline.identity.signin.recovery import Arrival, Entry, Way
from trunkline.identity.signin_tables import sign_ins
from trunkline.store import Tx

CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f]")


class ConfirmationNeeded(Exception):
    """The provider's account is new to this person, who has an earlier way in to prove."""

    def __init__(self, person: Person) -> None:
        self.person = person


def admit(
    tx: Tx,
    provider: Provider,
    claims: Mapping[str, Any],
    arrival: Arrival,
    *,
    confirmed: bool = False,
) -> Entry:
    """Starts a session for the person whom the claims name.

    A session in the browser proves nothing until the person has `confirmed`: any link can send a
    browser through a provider that answers at once, and an admin can set up such a provider.
    """
    audit.actor.set("Sign-in provider")
    issuer, subject = provider.endpoints.issuer, _subject(claims)
    name = claims.get("name")
    name = CONTROLS.sub(" ", name[:LONGEST_NAME]) if isinstance(name, str) else ""
    person = _match(tx, provider, subject, _verified_email(provider, claims), name)
    if not person.active:
        raise Forbidden(sessions.DEACTIVATED)
    history.lock(tx, person.id)
    past, recovered = history.of(tx, person.id), False
    signed_in = sessions.owner(tx, arrival.session) == person.id
    if past.last_at is None:
        links.revoke(tx, person.id)  # an invitation that was not needed must not linger
    elif new_way := _new_way(tx, provider, subject, person, signed_in):
        if not confirmed and (signed_in or past.has_password):
            raise ConfirmationNeeded(person)
        recovered = recovery.unless_proven(tx, person, arrival, *new_way)
    identities.bind(tx, person.id, issuer, subject, provider.client_id)
    session = sessions.start(tx, person.id)
    tx.upsert(sign_ins, person_id=person.id, used_provider=True, address_changed_by=None)
    if not person.name:
        accounts.update(tx, person.id, name=name)
    if provider.groups_claim:
        _apply_groups(tx, person, provider.groups_claim, claims)
    return Entry(session, recovered)


def remove_provider(tx: Tx) -> None:
    if provider := saved.read(tx):
        tx.lock("admins")
        saved.clear(tx)
        identities.pin_issuer(tx, provider.endpoints.issuer)
        tx.execute(sign_ins.update().values(used_provider=False))
        if first_admin.needed(tx):
            raise Problem("No admin has a password. Make yourself a link under People first.")
        audit.record(tx, "removed the sign-in provider", provider.endpoints.issuer)


def _match(tx: Tx, provider: Provider, subject: str, email: str, name: str) -> Person:
    """The person with this subject, or else with this address, or else a new member."""
    if provider.domains and email.partition("@")[2] not in provider.domains:
        raise Forbidden(f"{email} is not at an allowed domain. Use your work account.")
    if known := identities.by_subject(tx, provider.endpoints.issuer, subject):
        return accounts.get(tx, known.person_id)
    person = accounts.find(tx, email)
    if person is None and not provider.domains:
        raise Forbidden(f"{email} has not been invited. Ask an admin to invite you.")
    return person or accounts.add(tx, email, name=name)


def _new_way(
    tx: Tx, provider: Provider, subject: str, person: Person, signed_in: bool
) -> tuple[Way, str | None] | None:
    """How this differs from the person's own way in, and who arranged that. None if it does not.

    Refuses another account that has been given their address at the same provider.
    """
    held = identities.of_person(tx, person.id, provider.endpoints.issuer)
    if held and held.subject in (subject, None):
        return None if held.trusted else (Way.RETURN, None)
    if changed_by := history.of(tx, person.id).address_changed_by:
        return Way.ADDRESS, changed_by
    if held and held.client_id == provider.client_id and not signed_in:
        raise Forbidden(
            f"{person.email} belongs here to another account at {provider.name}. If the address "
            "has passed to you, ask an admin to delete its earlier holder. If your account there "
            "was made anew, ask for a password link, then choose the provider under Settings › "
            "Account."
        )
    return Way.PROVIDER, provider.set_by


def _subject(claims: Mapping[str, Any]) -> str:
    subject = claims.get("sub")
    if not isinstance(subject, str) or not 0 < len(subject) <= 255 or CONTROLS.search(subject):
        raise Forbidden("The provider sent no usable subject (sub). Tell an admin.")
    return subject


def _verified_email(provider: Provider, claims: Mapping[str, Any]) -> str:
    if not isinstance(claims.get("email"), str):
        raise Forbidden("The provider sent no email address. An admin must let it send one.")
    email = clean_email(claims["email"])
    # Case folding turns the Kelvin sign into k, which would match somebody else's account.
    if email.isascii() and not claims["email"].isascii():
        raise Forbidden(
            f"The provider sent an address that only looks like {email}. Tell an admin."
        )
    verified = claims.get("email_verified", claims.get("xms_edov"))
    if verified is None:
        raise Forbidden(
            f"The provider did not say whether {email} is verified. An admin must let it send "
            "email_verified or, at Microsoft Entra, the optional claim xms_edov."
        )
    if str(verified).lower() not in ("true", "1"):  # Cognito and Entra may send it as text
        raise Forbidden(f"The provider has not verified {email}. Verify it there and try again.")
    # Anyone can keep a personal Google account on a work address after leaving the company.
    is_personal = provider.endpoints.issuer == GOOGLE and not claims.get("hd")
    if is_personal and not email.endswith("@gmail.com"):
        raise Forbidden(f"{email} is a personal Google account. Use your company's account.")
    return email


def _apply_groups(tx: Tx, person: Person, claim: str, claims: Mapping[str, Any]) -> None:
    """Okta and Keycloak leave the claim out when it would be empty. So for someone who had it
    last time, none means no groups; for anyone else, that their groups are managed here.
    """
    names = claims.get(claim)
    names = [names] if isinstance(names, str) else names
    had_claim = tx.scalar(select(sign_ins.c.had_groups_claim).filter_by(person_id=person.id))
    tx.upsert(sign_ins, person_id=person.id, had_groups_claim=isinstance(names, list))
    if isinstance(names, list):
        texts = {name for name in names if isinstance(name, str) and name.strip()}
        # Tidied or cut, such a name could become that of another group.
        named = (name for name in texts if len(name) <= LONGEST_NAME and not CONTROLS.search(name))
        wanted = {teams.ensure(tx, "group", name): False for name in sorted(named)}
        teams.set_for_person(tx, person.id, "group", wanted)
    elif had_claim:
        teams.set_for_person(tx, person.id, "group", {})
    # Past 200 groups, Entra only says where they could be fetched (OpenID Connect Core 5.6.2).
    if claim in (claims.get("_claim_names") or ()):
        remedy = "They have too many. Have the provider send only those assigned to Trunkline."
        audit.record(tx, "withheld the groups of", person.label, remedy)
