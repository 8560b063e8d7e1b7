"""What the pages behind a link need: apps, imports, invitations and requests for consent."""

import json
from urllib.parse import urlencode

from bench.company.connectors import BIG
from bench.company.staff import ADMIN
from trunkline import apps
from trunkline.apps import connect_links
from trunkline.apps.tables import tickets
from trunkline.clock import DAY
from trunkline.connectors import grants
from trunkline.core import Core
from trunkline.gateway import oauth_clients
from trunkline.gateway.oauth_clients import ClientMetadata
from trunkline.identity import accounts, invitations, passwords, provider, service_accounts
from trunkline.identity.tables import people
from trunkline.provisioning import importing
from trunkline.store import Tx

PEOPLE_AN_APP = PEOPLE_AN_IMPORTED_SERVER = 500
ELSEWHERE = "https://elsewhere.invalid/"


async def add(core: Core, size: int) -> dict[str, str]:
    imported = await importing.run(core, _old_setup("imported", size))
    assert imported.id, imported
    upload = await importing.preview_upload(core, _old_setup("previewed", size))
    await core.db.write(importing.keep_upload, ADMIN, "upload", upload)
    ids = {"import_id": imported.id, "upload_id": "upload"}
    return ids | await core.db.write(_apps, size) | await core.db.write(_ways_in, size)


def _old_setup(prefix: str, size: int) -> importing.Source:
    """Of stdio servers, which an import does not try, and a sheet with a row for each person."""
    keys = [f"{prefix}-{n}" for n in range(max(1, size // PEOPLE_AN_IMPORTED_SERVER))]
    file = json.dumps({"mcpServers": {key: {"command": key} for key in keys}})
    rows = (f"p{n}@example.com,{keys[n % len(keys)]},tool_{n % 7}" for n in range(size))
    sheet = "\n".join(["user,server,tool", *rows])
    return importing.Source("mcp.json", file.encode(), "access.csv", sheet.encode())


def _apps(tx: Tx, size: int) -> dict[str, str]:
    """The last has people of its own, a tenth as many as the company."""
    for number in range(max(1, size // PEOPLE_AN_APP)):
        app, _ = apps.add_with_key(tx, f"App {number}", [ELSEWHERE], [BIG])
    usual = {"app_id": app.id, "role": "member", "active": True, "created_at": tx.now}
    theirs = [
        {"id": f"guest{n}", "external_id": str(n), "name": f"Guest {n}", **usual}
        for n in range(size // 10)
    ]
    tx.insert(people, theirs)
    grants.replace(tx, BIG, grants.Grants(everyone=True), app.id)
    link = connect_links.create(tx, app, "guest0", BIG, ELSEWHERE, "", "")
    tx.execute(tickets.update().values(expires_at=tx.now + DAY))  # so that it outlasts a slow run
    return {"app_id": app.id, "connect_link": link.url.rpartition("/")[2]}


def _ways_in(tx: Tx, size: int) -> dict[str, str]:
    addresses = ("issuer", "authorization_endpoint", "token_endpoint", "jwks_uri")
    endpoints = provider.Endpoints(**dict.fromkeys(addresses, ELSEWHERE))  # type: ignore[arg-type]
    provider.save(
        tx, endpoints, name="", client_id="id", client_secret="unused", domains=[], groups_claim=""
    )
    client = oauth_clients.register(
        tx, ClientMetadata((ELSEWHERE,), client_name="Bench"), "loopback"
    )
    pkce = {"code_challenge": "c" * 43, "code_challenge_method": "S256"}
    bot = service_accounts.add(tx, "triage-bot", accounts.get(tx, ADMIN).email or "")
    return {
        "account_id": bot.label,
        "consent": urlencode({"client_id": client["client_id"], "response_type": "code", **pkce}),
        "first_admin_link": passwords.create_link(tx, None, invitations.SETUP_LINK_LIFETIME),
        "invitation": passwords.create_link(tx, f"p{size - 1}", invitations.INVITATION_LIFETIME),
    }
