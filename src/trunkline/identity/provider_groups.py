"""Fill groups from the sign-in provider's groups claim.

Each membership records its source, so the claim removes only memberships that it added. A group
stores its name in the claim separately, so an admin can rename the group in Trunkline.
"""

from collections.abc import Mapping
from itertools import count
from typing import Any

from sqlalchemy import select

from trunkline.identity import accounts, audit, teams
from trunkline.identity.names import CONTROLS, LONGEST_NAME, clean_name
from trunkline.identity.tables import memberships, scim_groups
from trunkline.identity.tables import teams as team_rows
from trunkline.store import Tx

CLAIM = "claim"


def apply_claim(tx: Tx, person_id: str, claim: str, claims: Mapping[str, Any]) -> None:
    """Update the person's provider-managed memberships to match the groups claim.

    A missing claim means no groups, because Okta and Keycloak omit an empty claim. A membership
    that was added by hand becomes provider-managed once the claim lists the group.
    """
    person = accounts.get(tx, person_id)
    if not person.active:
        return
    listed = claims.get(claim)
    listed = listed if isinstance(listed, list) else [listed]
    texts = {name for name in listed if isinstance(name, str) and name.strip()}
    # Skip names that are too long or hold control characters: cleaned, they could match another
    # group.
    names = (name for name in texts if len(name) <= LONGEST_NAME and not CONTROLS.search(name))
    wanted = {_group_for(tx, clean_name(name)) for name in sorted(names)}
    theirs = select(memberships.c.team_id).filter_by(person_id=person_id, source=CLAIM)
    for team_id in set(tx.scalars(theirs)) - wanted:
        teams.leave(tx, team_id, person_id)
    for team_id in wanted - person.groups:
        teams.join(tx, team_id, person_id)
    if by_hand := wanted - person.provided_groups:
        rows = memberships.update().filter_by(person_id=person_id, source=None)
        tx.execute(rows.where(memberships.c.team_id.in_(by_hand)).values(source=CLAIM))
        tx.touch(accounts.scope(person_id))
    # Past 200 groups, Entra only says where they could be fetched (OpenID Connect Core 5.6.2).
    if claim in (claims.get("_claim_names") or ()):
        remedy = "They have too many. Have the provider send only those assigned to Trunkline."
        audit.record(tx, "withheld the groups of", person.label, remedy)


def claimed_as(tx: Tx, name: str) -> str | None:
    """Return the id of the group that is linked to this name in the claim, or None."""
    found: str | None = tx.scalar(select(team_rows.c.id).filter_by(claim_name=name.casefold()))
    return found


def free_name(tx: Tx, name: str) -> str:
    """Return the first of "name (2)", "name (3)" and so on that no group has."""
    numbered = (f"{name[: LONGEST_NAME - 8]} ({number})" for number in count(2))
    return next(each for each in numbered if not teams.find_id(tx, "group", each))


def _group_for(tx: Tx, name: str) -> str:
    """Return the group that a name in the claim stands for, linking or creating one if need be."""
    key = name.casefold()
    # Entra's claim holds object IDs, which its SCIM client sends as `externalId`.
    provisioned = select(scim_groups.c.team_id).where(
        (scim_groups.c.external_id == name) | (scim_groups.c.name_key == key)
    )
    if found := claimed_as(tx, name) or tx.scalar(provisioned):
        return str(found)
    tx.lock("provider groups")
    if found := claimed_as(tx, name):
        return str(found)
    team_id = teams.ensure(tx, "group", name)
    if teams.get(tx, team_id).from_provider:  # another provider group was renamed to this name
        team_id = teams.ensure(tx, "group", free_name(tx, name))
    tx.execute(team_rows.update().filter_by(id=team_id).values(claim_name=key))
    return team_id
