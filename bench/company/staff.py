"""The company's people and teams."""

from trunkline.identity import audit, sessions, teams, tokens
from trunkline.identity.tables import memberships, people
from trunkline.identity.tables import tokens as tokens_table
from trunkline.store import Tx

PEOPLE_A_TEAM = 50
ADMIN, MEMBER, COLLEAGUE = "p0", "p1", "p2"  # the busiest people


def add(tx: Tx, size: int) -> dict[str, str]:
    count = size // PEOPLE_A_TEAM
    usual = {"active": True, "created_at": tx.now}
    rows = [
        {"id": f"p{n}", "email": f"p{n}@example.com", "name": f"Person {n}", **usual}
        | {"role": "member" if n else "admin"}
        for n in range(size)
    ]
    tx.insert(people, rows)
    everybody = teams.ensure(tx, "group", "Everybody")
    small = [teams.ensure(tx, ("group", "workspace")[n % 2], f"Team {n}") for n in range(count)]
    joined = [(team, f"p{n}") for n in range(size) for team in (everybody, small[n % count])]
    tx.insert(memberships, [{"team_id": t, "person_id": p, "viewer": False} for t, p in joined])
    for n in range(size):
        audit.record(tx, "added the member", f"p{n}@example.com")
    tokens.create(tx, MEMBER, "Bench")
    return {
        "admin": sessions.start(tx, ADMIN),
        "member": sessions.start(tx, MEMBER),
        "team_id": everybody,
        "workspace_id": small[1],
        "client_id": tx.first(tokens_table.select()).client_id,
    }
