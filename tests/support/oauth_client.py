"""An MCP client's side of OAuth, step by step, so that a test can get any one step wrong."""

import base64
import hashlib
from urllib.parse import parse_qsl, urlencode, urlsplit

CALLBACK = "http://127.0.0.1:7777/callback"
VERIFIER = "v" * 50
CHALLENGE = base64.urlsafe_b64encode(hashlib.sha256(VERIFIER.encode()).digest()).decode()[:-1]


def answer_in(response):
    return dict(parse_qsl(urlsplit(response.headers["location"]).query))


class OAuthClient:
    """`http` is a stranger's client from `http_as`, and each `browser` a person's."""

    def __init__(self, http, client_id=None):
        self.http, self.id, self.secret = http, client_id, None

    async def register(self, **changes):
        described = {
            "client_name": "Editor",
            "redirect_uris": [CALLBACK],
            "token_endpoint_auth_method": "none",
        }
        response = await self.http.post("/oauth/register", json=described | changes)
        self.id, self.secret = map(response.json().get, ("client_id", "client_secret"))
        return response

    def consent_page(self, **changes):
        query = {
            "client_id": self.id,
            "redirect_uri": CALLBACK,
            "response_type": "code",
            "code_challenge": CHALLENGE,
            "code_challenge_method": "S256",
            "state": "a b&c",
        }
        return "/authorize?" + urlencode(query | changes)

    async def code(self, browser, choices=None, **changes):
        form = {"decision": "allow", "access": "changes", **(choices or {})}
        return answer_in(await browser.post(self.consent_page(**changes), data=form))["code"]

    async def exchange(self, code, **changes):
        form = {"code": code, "code_verifier": VERIFIER, "redirect_uri": CALLBACK}
        return await self.post("token", grant_type="authorization_code", **form | changes)

    async def sign_in(self, browser, choices=None, **changes):
        return (await self.exchange(await self.code(browser, choices, **changes))).json()

    async def refresh(self, issued, **changes):
        token = issued["refresh_token"]
        return await self.post("token", grant_type="refresh_token", refresh_token=token, **changes)

    async def post(self, endpoint, **form):
        identity = {"client_id": self.id, "client_secret": self.secret or ""}
        return await self.http.post(f"/oauth/{endpoint}", data=identity | form)

    async def works(self, issued, path="/mcp"):
        headers = {"authorization": "Bearer " + issued["access_token"]}
        ping = {"jsonrpc": "2.0", "id": 1, "method": "ping"}
        status = (await self.http.post(path, json=ping, headers=headers)).status_code
        return {200: True, 401: False}[status]
