"""Every form that a page posts, for a company and one ten times its size.

Each scene fills in the pages' own forms as a person would, and removes what it has added.
"""

import asyncio
import html
import json
import re
import time
from collections.abc import Iterator
from dataclasses import replace
from urllib.parse import parse_qs, urlsplit

from bench import peers, report
from bench.browser import Browser
from bench.company import texts
from bench.company.connectors import BIG, OWN_CONNECTION
from bench.company.staff import COLLEAGUE, MEMBER
from bench.peers import CLIENT_ID, LISTED_SERVER, Peers
from bench.plan import Plan
from bench.stopwatch import Stopwatch
from tests.identity.test_second_factor import totp
from tests.support.scripted_model import KEY, call
from trunkline import apps
from trunkline.apps import connect_links, directory
from trunkline.calls import clients, pending
from trunkline.connectors import grants
from trunkline.identity import accounts, sessions
from trunkline.store import Tx

LEFT_OUT = {
    "POST /admin/connectors/new/catalog/{entry_id}": "it asks the real provider",
    "POST /setup/{secret}": "it works once, before there is a company",
}
# Hashing a password is slow on purpose, so these have no target.
HASHING = {
    "POST /invitation/{secret}",
    "POST /settings/account/password",
    "POST /settings/account/second-factor",
    "POST /signin",
    "POST /signin/provider/confirm",
}
PASSWORD = "a pass phrase for the benchmark"
RECOVERY_CODE = r"(?m)(?:>|^)(\w{5}-\w{5}-\w{5})"
CONNECTORS = "/admin/connectors"


def run(plan: Plan) -> Iterator[report.Row]:
    return peers.time_each_company(plan, "forms", measure)


async def measure(world: Peers, repeats: int) -> list[report.Row]:
    watch = Stopwatch(world.server, world.company.forms)
    for number in watch.rounds(repeats):
        visit = Visit(world, watch, number)
        for scene in SCENES:
            await scene(visit)
    watch.check_nothing_is_missed(LEFT_OUT)
    return [replace(row, target=None) if row.title in HASHING else row for row in watch.rows()]


class Visit:
    """One round: the peers, and an admin's and a member's browser."""

    def __init__(self, world: Peers, watch: Stopwatch, number: int) -> None:
        self.world, self.number, self._watch = world, number, watch
        self.ids, self.size = world.company.ids, world.company.people
        self.admin, self.member = self.browser(self.ids["admin"]), self.browser(self.ids["member"])

    def browser(self, session: str = "") -> Browser:
        return Browser(self.world.http, self._watch, session)


async def system(visit: Visit) -> None:
    admin, world = visit.admin, visit.world
    await admin.open("/admin/system")
    await admin.submit("/system", longest_answer=100_001 + visit.number)
    await admin.open("/admin/system/identity")
    await admin.submit("/rotate")
    await admin.open("/admin/system/clients")
    await admin.submit("/clients", name="Copilot", redirect_uris=world.elsewhere)
    await admin.open("/admin/system/clients")
    await admin.submit("/clients/remove")
    await admin.open("/admin/system/audit")
    await admin.submit("/audit", id="siem", url=world.elsewhere)
    await admin.submit("/audit/remove")
    await admin.open("/admin/system/mail")
    await admin.submit("/mail", **world.mail.entered | {"username": "", "password": ""})
    await admin.submit("/mail/test")
    await admin.submit("/mail/remove")
    await admin.open("/admin/system/signin")
    await admin.submit("/signin/remove")
    client = {"client_id": CLIENT_ID, "client_secret": "unused", "domains": "example.com"}
    await admin.submit("/system/signin", issuer=world.elsewhere, **client)
    await admin.submit("/passwords")
    await admin.submit("/scim")
    await admin.open("/admin/system/signin")
    await admin.submit("/scim/remove")
    await admin.open("/admin/model")
    model = {"api": "compatible", "name": "scripted", "key": KEY}
    model["address"] = f"{world.model.url}/compatible"
    await admin.send("/admin/model/test", **model)
    await admin.submit("/model", **model)


async def adding_connectors(visit: Visit) -> None:
    admin, world = visit.admin, visit.world
    await admin.open(f"{CONNECTORS}/new/custom")
    await admin.send("/settings/connectors/new/name", url=world.desk.url)
    provider = {"authorization_endpoint": world.elsewhere, "token_endpoint": world.elsewhere}
    await admin.send("/connectors/redirect-uri", url=world.desk.url, **provider)
    await admin.submit("/custom", url=world.desk.url, id="desk", kind="none", who="everyone")
    await admin.submit("/tools/read")
    await admin.open(f"{CONNECTORS}/new/registry/add?server={LISTED_SERVER}")
    await admin.submit("/registry/add", id="library", kind="token", who="everyone")
    await admin.submit("/connect/library", token="the admin's")
    await admin.open(f"{CONNECTORS}/library/settings")
    await admin.submit("/server")
    await admin.open(f"{CONNECTORS}/new/openapi")
    await admin.submit("/openapi", openapi=world.api.address)
    await admin.submit("/confirmed", id="shop", kind="none")
    await admin.open(f"{CONNECTORS}/shop/operations")
    await admin.submit("/operations", pick="some", tags=[f"tag{n}" for n in range(19)])
    await admin.submit("/document")
    await admin.open(f"{CONNECTORS}/shop/operations/edit?name=list0")
    await admin.submit("/edit", description="Lists the first kind.", how_0="hide")
    await admin.open(f"{CONNECTORS}/import")
    await admin.submit("/import", text=json.dumps({"mcpServers": {"local": {"command": "local"}}}))
    await admin.submit(admin.address, step="import")
    await admin.submit("/undo")


async def the_largest_connector(visit: Visit) -> None:
    admin, here = visit.admin, f"{CONNECTORS}/{BIG}"
    await admin.open(f"{here}/settings")
    await admin.submit("/settings", timeout=100 + visit.number)
    await admin.submit("/enabled")
    await admin.submit("/enabled")
    await admin.open(f"{here}/tools")
    await admin.submit("/tools/one", holding="tool_1", change="off")
    await admin.submit("/tools/one", holding="tool_1", change="on")
    await admin.open(f"{here}/tools/one?name=tool_{1 + 15 * visit.number}")  # on, and changed
    await admin.submit("/accept")
    await admin.open(f"{CONNECTORS}/desk/tools?q=tool_")
    await admin.submit("/tools/many", all_matching="on", change="ask")
    await admin.open(f"{here}/access")
    await admin.submit("/access", people=f"p{visit.size - 1}@example.com")
    await admin.submit("/access/person", person=f"p{visit.size - 1}", granted=0)
    await admin.open(f"{here}/rules/one")
    rule = {"name": "Own", "tools": "tool_*", "arguments_0": "owner", "values_0": "me"}
    trial = {"try_tool": "tool_1", "try_arguments": '{"owner": "you"}', "test_0": "one_of"}
    await admin.send(f"{here}/rules/try", then="refuse", applies="unless", **rule, **trial)
    await admin.submit("/rules", **rule)
    await admin.submit("/rules/remove")
    await admin.open(f"{here}/connections?page=2")
    await admin.submit("/connections/revoke")
    await admin.open(CONNECTORS)
    await admin.submit("/open-web", connector="library", on=0)


async def events_and_webhooks(visit: Visit) -> None:
    admin = visit.admin
    await admin.open(f"{CONNECTORS}/desk/events")
    await admin.submit("/events/url")
    await admin.open(f"{CONNECTORS}/desk/events")
    await admin.submit("/signature", scheme="hmac", secret="a secret for the benchmark")
    await admin.submit("/events/remove")
    await admin.open(f"{CONNECTORS}/{BIG}/events")
    await admin.submit("/rate", per_minute=1000 + visit.number)
    await admin.open("/admin/webhooks")
    await admin.submit("/new", url=visit.world.elsewhere)
    await admin.open(here := admin.find(r'href="(/admin/webhooks/\w+)"'))
    await admin.submit(here, name="Renamed")
    await admin.submit("/test")
    await admin.submit("/replay")
    await admin.submit("/secret")
    await admin.open(here)
    await admin.submit("/delete")


async def approvals(visit: Visit) -> None:
    """A colleague has as many calls waiting as the member, and approves them together."""
    world, admin = visit.world, visit.admin
    person = await world.db.read(accounts.get, COLLEAGUE)
    colleague = visit.browser(await world.db.write(sessions.start, COLLEAGUE))
    await world.tool("desk", "write", enabled=True)

    async def open_a_card(number: int) -> None:
        asked = await world.call(person, "desk__write", {"text": texts.answer(number)})
        await colleague.open(f"/approvals/{asked.id}")

    await open_a_card(0)
    await colleague.send("/notices/seen", ids=colleague.address.rpartition("/")[2])
    await colleague.submit("/deny", reason="Not that one.")
    await open_a_card(1)
    await colleague.submit("/approve", how="edited", edit_0="Something else")
    await open_a_card(2)
    await colleague.submit("/approve", how="allow")
    await colleague.open("/approvals")
    await colleague.submit("/end")
    await world.db.write(pending.cancel_all, COLLEAGUE)
    for number in range(1, visit.size // 100):
        await world.call(person, "desk__write", {"text": texts.answer(10 + number)})
    await open_a_card(10)
    await colleague.submit("/approve", how="together")
    await world.db.write(pending.cancel_all, COLLEAGUE)

    await admin.open(f"{CONNECTORS}/desk/tools/try?name=echo")
    await admin.submit("/try", **{"argument-0": "Hello"})
    admin.find("desk answered")
    await admin.open(f"{CONNECTORS}/library/tools/try?name=visit")
    await admin.submit("/try")
    other_tab = visit.browser(visit.ids["admin"])
    await other_tab.open("/approvals/" + admin.find(r'name="waiting" value="(\w+)"'))
    await other_tab.submit("/answer")
    await admin.submit("/resume")
    admin.find("(?i)library answered")


async def chat(visit: Visit) -> None:
    member, world = visit.member, visit.world
    await member.open("/chat")
    world.model.will(call("connect_service", connector="library"))
    chat_id = (await member.send("/chat", text="Which books are there?"))["id"]
    here = f"/chat/{chat_id}"
    await world.until_chat_is("waiting", chat_id, MEMBER)
    await member.send(f"{here}/skip")
    await world.until_chat_is("idle", chat_id, MEMBER)
    await member.send(f"{here}/mode", read_only="on")
    await member.send(f"{here}/retry")
    await world.until_chat_is("idle", chat_id, MEMBER)
    world.model.will(["So", asyncio.Event()])
    await member.send(here, text="And now?")
    await world.until_model_is_asked()
    await member.send(f"{here}/stop")
    await member.open(here)
    await member.submit("/rename", title="Books")
    await member.submit("/delete")


async def own_settings(visit: Visit) -> None:
    member, world = visit.member, visit.world
    await member.open(f"/settings/connections/{BIG}")
    for on in (None, "on"):
        await member.submit("/switch", on=on)
    await member.submit("/trust", holding="ask")
    await member.submit("/tools", holding="tool_1", on="on")
    for label in ("Work", "Home"):
        await member.open(f"/connect/library?label={label}")
        await member.submit("/connect/library", token=label)
    await member.open("/settings/connections/library")
    await member.submit("/rename", label="Spare")
    await member.submit("/default")
    await member.submit("/disconnect")
    await member.open(f"/settings/connections/{OWN_CONNECTION}/events")
    await member.submit("/rate", per_minute=100 + visit.number)
    await member.open("/settings/notices")
    await member.submit("/notices", on="on")
    await member.open(f"/authorize?{visit.ids['consent']}")
    await member.submit("/authorize", decision="allow")
    member.find("code=")
    await member.open("/settings/clients")
    await member.submit("/tokens", name="Editor")
    callers = (client.caller for client in await world.db.read(clients.listed, MEMBER))
    caller = next(caller for caller in callers if caller.client_name == "Editor")
    await world.call(caller, "desk__echo", {"text": "Private"})
    await member.open(f"/settings/clients/{caller.client_id}")
    await member.submit("/list-all", on="on")
    await member.submit("/clear")
    await member.submit("/waive")
    await member.submit("/revoke")
    await member.open("/settings/api-keys")
    await member.submit("/api-keys", name="Script")
    await member.open("/settings/api-keys")
    await member.submit("/revoke")


async def chat_apps(visit: Visit) -> None:
    admin, telegram = visit.admin, visit.world.telegram
    await admin.open("/admin/channels/telegram")
    await admin.submit("/telegram", **telegram.entered)
    await admin.open("/settings/channels")
    await admin.submit("/link")
    await telegram.says(telegram.ben, admin.find(r"start=([\w-]+)"))
    await admin.open_until("/settings/channels", "/unlink")
    await admin.open("/admin/channels/telegram")
    await admin.submit("/test")
    await admin.open("/settings/channels")
    await admin.submit("/unlink")
    await admin.open("/admin/channels/telegram")
    await admin.submit("/remove")


async def tasks(visit: Visit) -> None:
    admin, world = visit.admin, visit.world
    await admin.open("/tasks/new")
    await admin.send("/tasks/next-runs", repeat="weekdays", time="09:00")
    delivery = {"to_webhook": "on", "webhook_url": world.elsewhere}
    await admin.submit("/new", name="Briefing", prompt="What is new?", **delivery)
    here = admin.find(r"/tasks/\w{20}")
    await admin.open(f"{here}/edit")
    await admin.submit("/edit", name="Morning briefing")
    await admin.submit("/run")
    await admin.open_until(here, "/replay")
    await admin.submit("/replay")
    world.model.will(["So", asyncio.Event()])
    await admin.submit("/run")
    await world.until_model_is_asked()
    await admin.submit("/stop")
    await admin.open(here)
    await admin.submit("/paused")
    await admin.submit("/secret")
    await admin.open(here)
    await admin.submit("/delete")


async def people(visit: Visit) -> None:
    admin, last = visit.admin, f"p{visit.size - 2}"
    await admin.open("/admin/people/groups")
    await admin.submit("/teams", name="Launch")
    pasted = "\n".join(f"p{n}@example.com" for n in range(visit.size // 20))
    await admin.submit("/add", people=pasted)
    await admin.submit("/rename", name="Launched")
    team = admin.address
    await admin.open(f"/admin/people/{last}")
    await admin.submit("/join", team=team.rpartition("/")[2])
    await admin.submit("/leave", holding=team.rpartition("/")[2])
    await admin.submit(last, name=f"Person {visit.size - 2}.")
    await admin.submit("/email", email=f"{last}.{visit.number}@example.com")
    await admin.submit("/email", email=f"{last}@example.com")
    await admin.submit("/active")
    await admin.submit("/active")
    await admin.open(team)
    await admin.submit("/delete")
    await visit.world.give_credentials(last)
    await admin.open(f"/admin/people/{last}/clients")
    await admin.submit("/revoke")
    await admin.submit("/revoke-key")
    await admin.open("/admin/service-accounts")
    await admin.submit("/service-accounts", id="nightly")
    await admin.submit("/nightly", owner=f"{MEMBER}@example.com")
    await admin.submit("/access", connector=BIG)
    await admin.submit("/tokens", name="Cron", only=f"{BIG}__tool_1")
    await admin.open("/admin/service-accounts/nightly")
    await admin.submit("/revoke")
    await admin.submit("/delete")


async def a_newcomer(visit: Visit) -> None:
    """They are invited, add a second factor, go over to the sign-in provider, and are deleted."""
    admin, newcomer, email = visit.admin, visit.browser(), f"new{visit.number}@example.com"
    await admin.open("/admin/people")
    await admin.submit("/review", people=email)
    await admin.submit("/invite")
    await newcomer.open(admin.find(r"/invitation/[\w-]+"))
    await newcomer.submit(newcomer.address, name="New", password=PASSWORD.upper())
    await newcomer.open("/settings/account")
    await newcomer.send("/settings/account/time-zone/learn", time_zone="Europe/Berlin")
    await newcomer.submit("/name", name="Newcomer")
    await newcomer.submit("/time-zone", time_zone="Asia/Kolkata")
    await newcomer.submit("/password", current=PASSWORD.upper(), password=PASSWORD)
    await newcomer.submit("/second-factor", password=PASSWORD)
    key = newcomer.find(r"\b(?:[A-Z2-7]{4} ?){8}").replace(" ", "")
    await newcomer.submit("/add", code=totp(key, time.time()))
    code = newcomer.find(RECOVERY_CODE)
    await newcomer.open("/settings/account")
    await newcomer.submit("/recovery-codes", code=code)
    codes = re.findall(RECOVERY_CODE, newcomer.page)
    await newcomer.open("/settings/account")
    await newcomer.submit("/signout")
    await newcomer.submit("/signin", email=email, password=PASSWORD)
    await newcomer.submit("/code", code=codes[0])
    person = await visit.world.person(f"new{visit.number}")
    await visit.world.db.write(sessions.start, person.id)
    await newcomer.open("/settings/account")
    await newcomer.submit("/sign-out-elsewhere")
    await newcomer.submit("/second-factor/remove", code=codes[1])
    await newcomer.submit("/signout")
    await newcomer.open("/signin/provider")
    asked = parse_qs(urlsplit(html.unescape(newcomer.find(r'href="(http[^"]+state=[^"]+)'))).query)
    answer = f"state={asked['state'][0]}&code={email}+{asked['nonce'][0]}"
    await newcomer.open(f"/signin/provider/callback?{answer}")
    await newcomer.submit("/confirm", proof="password", password=PASSWORD)
    await admin.open(here := f"/admin/people/{person.id}")
    await admin.submit("/allow-password")
    await admin.open(here)
    await admin.submit("/link")
    await admin.open(here)
    await admin.submit("/delete")


async def an_app(visit: Visit) -> None:
    admin, guest, back = visit.admin, visit.browser(), visit.world.elsewhere + "/"
    await admin.open("/admin/apps")
    await admin.submit("/apps", name="Notes")
    await admin.open(here := "/admin/apps/notes")
    await admin.submit(here, return_urls=back, connectors="library")
    await admin.submit("/keys", name="Second")
    await admin.open(here)
    await admin.submit("/keys/revoke")
    await guest.open(urlsplit(await visit.world.db.write(_connect_link, "notes", back)).path)
    await guest.submit(guest.address, token="the guest's")
    guest.find("code=")
    await admin.submit("/delete")


def _connect_link(tx: Tx, app_id: str, return_url: str) -> str:
    app = apps.get(tx, app_id)
    guest = directory.put_person(tx, app_id, "guest", directory.PersonChange())
    grants.replace(tx, "library", grants.Grants(everyone=True), app_id)
    return connect_links.create(tx, app, guest.id, "library", return_url, "", "").url


async def removing(visit: Visit) -> None:
    admin = visit.admin
    await admin.open(f"{CONNECTORS}/library/connections")
    await admin.submit("/revoke-all")
    # Only a catalog's OAuth connector draws these two buttons.
    await admin.send(f"{CONNECTORS}/library/allow-changes", allow=1)
    await admin.send(f"{CONNECTORS}/library/register")
    for connector_id in ("library", "shop", "desk"):
        await admin.open(f"{CONNECTORS}/{connector_id}/settings")
        await admin.submit("/delete")
    await admin.open("/admin/model")
    await admin.submit("/remove")


SCENES = (
    system,
    adding_connectors,
    the_largest_connector,
    events_and_webhooks,
    approvals,
    chat,
    own_settings,
    chat_apps,
    tasks,
    people,
    a_newcomer,
    an_app,
    removing,
)
