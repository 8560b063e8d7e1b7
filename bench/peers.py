"""A company's node, with a server on loopback for everything that its forms and routes contact."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager
from copy import copy
from secrets import token_urlsafe
from urllib.parse import urlsplit

import httpx2
from aiohttp import web
from joserfc import jwt
from joserfc.jwk import ECKey

from bench import stopwatch
from bench.company import Company
from bench.company.connectors import definition
from bench.plan import Plan
from bench.processes import BUSY_SECONDS, Child
from bench.report import Row
from tests.gateway.library import Library
from tests.support.chat_apps import FakeTelegram
from tests.support.desk import Desk
from tests.support.mcp_servers import serve_http, serve_mcp, until
from tests.support.rest_api import RestApi, document, operation, parameter
from tests.support.scripted_model import ScriptedModel
from tests.support.smtp import MailServer
from tests.support.world import World
from trunkline.assistant import conversations
from trunkline.core import open_core
from trunkline.identity import passwords, tokens
from trunkline.identity.tables import people
from trunkline.store import Tx

CLIENT_ID, LISTED_SERVER = "trunkline", "com.example/library"
PEOPLE_AN_OPERATION = 10


class Elsewhere:
    """An OpenID Connect provider, an MCP registry, and a receiver that accepts any other post.

    The provider's authorization code is the person's address and the nonce, with a space between.
    """

    def __init__(self, listed_url: str) -> None:
        self.url, self._listed_url, self._key = "", listed_url, ECKey.generate_key("P-256")

    async def __call__(self, request: web.Request) -> web.Response:
        answer: object = {}
        if request.path == "/.well-known/openid-configuration":
            paths = {
                "authorization_endpoint": "/a",
                "token_endpoint": "/token",
                "jwks_uri": "/keys",
            }
            answer = {"issuer": self.url} | {name: self.url + path for name, path in paths.items()}
        elif request.path == "/keys":
            answer = {"keys": [self._key.as_dict(private=False)]}
        elif request.path == "/token":
            answer = {"id_token": self._id_token(*str((await request.post())["code"]).split())}
        elif "/servers" in request.path:
            remotes = [{"type": "streamable-http", "url": self._listed_url}]
            listed = {"server": {"name": LISTED_SERVER, "description": "Books", "remotes": remotes}}
            answer = {"servers": [listed]} if request.query else listed
        return web.json_response(answer)

    def _id_token(self, email: str, nonce: str) -> str:
        now = int(time.time())
        claims = {"iss": self.url, "aud": CLIENT_ID, "iat": now, "exp": now + 600, "nonce": nonce}
        person = {"sub": email, "email": email, "email_verified": True}
        return jwt.encode({"alg": "ES256"}, claims | person, self._key)


class Peers(World):
    """As a `World`, it writes to the node's database from this process, to set a scene."""

    company: Company
    server: Child
    url: str
    http: httpx2.AsyncClient
    desk: Desk  # an MCP server with as many tools as the company's largest connector
    library_url: str  # a small one, whose tools ask questions
    api: RestApi
    model: ScriptedModel
    mail: MailServer
    telegram: FakeTelegram
    elsewhere: str

    async def until_chat_is(self, state: str, chat_id: str, person_id: str) -> None:
        async with asyncio.timeout(BUSY_SECONDS):
            while (await self.db.read(conversations.get, chat_id, person_id)).state != state:
                await asyncio.sleep(0.05)

    async def until_model_is_asked(self) -> None:
        await until(lambda: not self.model.replies, BUSY_SECONDS)

    async def give_credentials(self, person_id: str) -> None:
        await self.db.write(tokens.create, person_id, "Editor")
        await self.db.write(tokens.create_personal_key, person_id, "Script")


@asynccontextmanager
async def serving(company: Company) -> AsyncIterator[Peers]:
    async with AsyncExitStack() as stack:
        start = stack.enter_async_context
        peers = Peers(await start(open_core(company.installation.where)))
        peers.company = company
        peers.desk = await start(Desk().serving(port=company.port))
        peers.desk.tools += map(definition, range(len(peers.desk.tools), company.people // 2))
        peers.library_url = await start(serve_mcp(Library("library").server))
        peers.api = await start(RestApi().serving())
        peers.api.files["/openapi.json"] = _api_document(company.people // PEOPLE_AN_OPERATION)
        peers.model = await start(ScriptedModel().serving())
        peers.mail = await start(MailServer("none").serving())
        peers.telegram = await start(FakeTelegram(peers.core.clock, "").serving())
        elsewhere = Elsewhere(peers.library_url)
        peers.elsewhere = elsewhere.url = await start(serve_http(elsewhere.__call__))
        urls = [each.url for each in (peers.desk, peers.api, peers.mail, peers.telegram, elsewhere)]
        hosts = [urlsplit(url).netloc for url in (*urls, peers.library_url)]
        await peers.settings(internal_hosts=hosts, registry_url=elsewhere.url)
        stack.push_async_callback(peers.settings, internal_hosts=[], registry_url="")
        # The sign-in provider can be removed only while an admin has a password.
        spare = await peers.person("spare", admin=True)
        await peers.db.write(passwords.replace, spare.id, await passwords.hash_new(token_urlsafe()))
        stack.push_async_callback(
            peers.db.write, Tx.execute, people.delete().filter_by(id=spare.id)
        )

        installation = copy(company.installation)
        installation.env = installation.env | {"TRUNKLINE_TELEGRAM_API_URL": peers.telegram.url}
        peers.server = stack.enter_context(installation.serving())
        peers.url = f"http://127.0.0.1:{peers.server.port}"
        peers.telegram.webhook = f"{peers.url}/channels/telegram"
        peers.http = await start(
            httpx2.AsyncClient(base_url=peers.url, trust_env=False, timeout=300)
        )
        yield peers


def time_each_company(
    plan: Plan, name: str, measure: Callable[[Peers, int], Awaitable[list[Row]]]
) -> Iterator[Row]:
    """Serve each of the plan's companies, and summarise what `measure` times there."""

    async def timed(company: Company) -> tuple[list[Row], float]:
        async with serving(company) as world:
            return await measure(world, plan.repeats), world.server.megabytes()

    for company in plan.companies():
        yield from stopwatch.summary(name, company.people, *asyncio.run(timed(company)))


def _api_document(operations: int) -> dict[str, object]:
    parameters = [parameter(name) for name in ("query", "owner", "since", "sort")]
    paths = {
        f"/kind{n}": {
            "get": operation(f"list{n}", f"tag{n % 20}", *parameters, summary=f"Kind {n}")
        }
        for n in range(operations)
    }
    return document(paths, servers=[{"url": "/v1"}])
