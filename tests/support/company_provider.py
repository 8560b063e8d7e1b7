"""A loopback sign-in provider that follows the test's clock, rotates tokens and can fail."""

import secrets
from contextlib import asynccontextmanager

from aiohttp import web
from aiohttp.test_utils import TestServer as Server
from joserfc import jwt
from joserfc.jwk import ECKey

from trunkline.automations.suspension import suspend
from trunkline.egress import Egress
from trunkline.identity import accounts, oidc, provider, sessions
from trunkline.identity.recovery import Arrival

KEY = ECKey.generate_key("P-256")


class CompanyProvider:
    def __init__(self, db):
        self.db, self.egress = db, Egress()
        self.refreshes, self.failure, self.gives_refresh_tokens = 0, None, True
        self.claims, self.extra, self._grants = {}, {}, {}

    @asynccontextmanager
    async def serving(self):
        """Also saves itself as Trunkline's provider."""
        app = web.Application()
        app.add_routes([web.post("/token", self._token), web.get("/keys", self._keys)])
        async with Server(app, host="127.0.0.1") as server:
            self.url = url = f"http://127.0.0.1:{server.port}"
            urls = {"authorization_endpoint": "a", "token_endpoint": "token", "jwks_uri": "keys"}
            self.endpoints = provider.Endpoints(
                issuer=url, **{name: f"{url}/{path}" for name, path in urls.items()}
            )
            await self.save()
            yield self
            await self.egress.close()

    async def save(self, **changes):
        given = {"name": "Acme", "client_id": "trunkline", "client_secret": "secret"}
        given |= {"domains": ["example.com"], "groups_claim": "groups", **changes}
        await self.db.write(provider.save, self.endpoints, **given)

    async def sign_in(self, name, session="", **claims):
        """Returns the person. Their new session is in `self.session`."""
        db, now = self.db, self.db.clock.now()
        attempt, saved = (
            oidc.Attempt.begin(db.vault, "b", "/", now),
            await db.read(provider.saved.read),
        )
        self.claims[name] = {"email": f"{name}@example.com", "email_verified": True, **claims}
        self.issue_code(name, attempt.nonce)
        client = oidc.Client(self.egress, saved, "https://t.example/back")
        claims, tokens = await client.redeem(attempt, {"code": "code"}, now)
        arrival = Arrival(suspend, session)
        self.entry = await db.write(oidc.admit, saved, claims, arrival, tokens, confirmed=True)
        self.session = self.entry.session
        return await db.read(accounts.get, await db.read(sessions.owner, self.session))

    def issue_code(self, name, nonce):
        self._grants["code"], self._nonce = name, nonce

    def remove(self, name):
        del self.claims[name]

    async def _keys(self, _request):
        return web.json_response({"keys": [KEY.as_dict(private=False)]})

    async def _token(self, request):
        form, now = await request.post(), int(self.db.clock.now())
        self.refreshes += "refresh_token" in form
        if self.failure:
            return web.json_response(self.failure[1], status=self.failure[0])
        name = self._grants.pop(form.get("code") or form["refresh_token"], None)
        if name not in self.claims:
            return web.json_response({"error": "invalid_grant"}, status=400)
        claims = {"iss": self.url, "aud": "trunkline", "sub": name, "iat": now, "exp": now + 600}
        claims |= self.claims[name] | ({"nonce": self._nonce} if "code" in form else {})
        answer = {"id_token": jwt.encode({"alg": "ES256"}, claims, KEY), "expires_in": 600}
        answer |= {"access_token": secrets.token_hex(8), **self.extra}
        if self.gives_refresh_tokens:
            answer["refresh_token"] = secrets.token_hex(8)
            self._grants[answer["refresh_token"]] = name
        return web.json_response(answer)
