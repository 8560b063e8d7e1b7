"""The lasting part of a sample: people, connectors and their accounts, clients and an app."""

import json
from contextlib import suppress

from examples.demo.mail import MailService
from examples.demo.serving import serving
from tests.fixtures.demo import RunningService
from tests.gateway.library import Library
from tests.release.stage import PASSWORD
from tests.support import sign_in
from tests.support.calls import call_tool
from tests.support.desk import Desk
from tests.support.mcp_servers import serve_mcp
from tests.support.oauth_client import OAuthClient
from trunkline import apps
from trunkline.apps import connect_links, directory
from trunkline.automations.suspension import suspend
from trunkline.calls import taint
from trunkline.connections import setup
from trunkline.connectors import Draft
from trunkline.errors import Problem
from trunkline.gateway.oauth_clients import Reachability, reachability
from trunkline.identity import invitations, oidc, passwords, provider, sessions, teams, tokens
from trunkline.identity.recovery import Arrival
from trunkline.policy import Surface
from trunkline.provisioning import importing
from trunkline.provisioning.importing import Source
from trunkline.search import StoredVectors

RETURN_URL = "https://notes.example.com/connected"


async def people(stage):
    db, facts = stage.db, stage.facts
    link = await db.write(invitations.first_admin_link, stage.url)
    hashed = await passwords.hash_new(PASSWORD)
    await db.write(
        invitations.accept_setup_link,
        link.rpartition("/")[2],
        "ana@example.com",
        "Ana",
        hashed,
        Arrival(suspend),
    )
    with suppress(Problem):
        await passwords.sign_in(db, "ana@example.com", "a wrong guess", "127.0.0.1")
    stage.ana, stage.ben = await stage.person("ana"), await stage.person("ben")
    invitation = await db.write(invitations.invite, stage.url, "cleo@example.com")
    for kind, name in (("group", "Support"), ("workspace", "Launch")):
        team = await db.write(teams.ensure, kind, name)
        await db.write(teams.join, team, stage.ben.id, viewer=kind == "workspace")
    issuer = "https://id.example.com"
    await db.write(
        provider.save,
        provider.Endpoints(
            issuer=issuer,
            authorization_endpoint=f"{issuer}/authorize",
            token_endpoint=f"{issuer}/token",
            jwks_uri=f"{issuer}/keys",
        ),
        name="Company sign-in",
        client_id="trunkline",
        client_secret="the provider's secret",
        domains=["example.com"],
        groups_claim="groups",
    )
    claims = {"sub": "248289761001", "email": "fay@example.com", "email_verified": True}
    await db.write(oidc.admit, await db.read(provider.saved.read), claims, Arrival(suspend))
    reset = (await db.write(invitations.invite, stage.url, "fay@example.com")).link
    await db.write(invitations.accept, reset.rpartition("/")[2], "", hashed, Arrival(suspend))
    facts["invitation"] = invitation.link.rpartition("/")[2]
    facts["session"] = await db.write(sessions.start, stage.ben.id)
    facts["token"] = await stage.token(stage.ben, "Editor")
    facts["api_key"] = await db.write(tokens.create_personal_key, stage.ben.id, "Script")
    key = await db.read(tokens.find_key, facts["api_key"])
    await db.write(tokens.bind_to_key, key, await stage.token(stage.ben, "Made by the script"))


async def connectors(stage):
    stage.desk = await stage.start(Desk({"bens-token": "ben", "desk-key": "all"}).serving())
    stage.mail = RunningService(await stage.start(serving(MailService)))
    library = await stage.start(serve_mcp(Library("library").server))
    desk = {"auth": {"kind": "token"}, "surfaces": list(Surface)}
    await stage.connector("desk", stage.desk.url, on=["write", "not_listed_yet"], **desk)
    await stage.connector("mail", stage.mail.url, auth={"kind": "oauth"})
    await stage.connector("library", library)
    await stage.connector("moved", stage.desk.url, auth={"kind": "token"})
    await stage.tool("moved", "whoami", enabled=False)
    await stage.edit("moved", url=library)
    await stage.core.linker.connect_token(stage.ben.id, "desk", "bens-token", "Head office")
    await sign_in.connect(stage.node, stage.ben, "mail", stage.mail)
    await stage.prefer(stage.ben, "desk", tools={"wait": False})
    await StoredVectors(stage.db).save("a-model", {"a-tool": bytes(range(8))})


async def a_deleted_connector(stage):
    plan = await stage.core.setup.check(Draft(id="old", name="Old wiki"), None, unchecked=True)
    await stage.db.write(setup.commit, plan)
    await stage.core.setup.delete("old")


async def an_import(stage):
    """Ben had one tool and would gain the others, so they are held for review."""
    server = {"url": stage.desk.url, "headers": {"Authorization": "Bearer desk-key"}}
    servers = json.dumps({"mcpServers": {"imported": server}}).encode()
    sheet = b"user or group,server,tool\nben@example.com,imported,echo\n"
    source = Source("mcp.json", servers, "access.csv", sheet)
    upload = await importing.preview_upload(stage.core, source)
    await stage.db.write(importing.keep_upload, stage.ana.id, "upload", upload)
    await importing.run(stage.core, source)


async def clients(stage):
    for name in ("desk__whoami", "library__find"):
        await call_tool(stage.url, stage.facts["token"], name)
    await stage.db.write(taint.set_waived, stage.ben.id, "a-trusted-client", True)
    browser = await stage.http(cookies={"trunkline_session": stage.facts["session"]})
    page = (await browser.get("/settings/account")).text
    browser.headers["x-csrf-token"] = page.partition('"csrf-token" content="')[2].partition('"')[0]
    client = OAuthClient(await stage.http())
    await client.register()
    stage.facts["oauth"] = {"client_id": client.id, **await client.sign_in(browser)}
    notice = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}}
    headers = {"Authorization": "Bearer " + stage.facts["token"], "Mcp-Session-Id": "a-session"}
    await client.http.post("/mcp", json=notice, headers=headers)


async def an_unfetched_document(stage):
    await stage.db.write(reachability.write, Reachability(failed_at=stage.core.clock.now()))


async def an_app(stage):
    db = stage.db
    app = await db.write(apps.add, "Notes", [RETURN_URL], ["mail"])
    person = await db.write(directory.put_person, app.id, "u1", directory.PersonChange(name="Una"))
    await db.write(directory.replace_access, app.id, "mail", directory.AppAccess(people=["u1"]))
    link = await db.write(connect_links.create, app, person.id, "mail", RETURN_URL, "state", "")
    stage.facts["connect_link"] = link.url.rpartition("/")[2]
    stage.facts["app_key"] = await db.write(tokens.create_app_key, app.id, "First key")
