"""The benchmark's server with a trivial token endpoint. It checks whose bearer each call has."""

from urllib.parse import parse_qsl

import uvloop
from msgspec import json

from bench.server import Server, main

PERSONAL = b"/personal/mcp"
TOKEN_SECONDS = 3600


class Provider(Server):
    """A code is the account's name. A call's query begins with the name of whoever made it."""

    def __init__(self, bearer: str, revision: str, streamed: bool) -> None:
        super().__init__(bearer, revision, streamed)
        self.bearer = bearer
        self.accounts: dict[bytes, bytes] = {}

    def respond(self, verb: bytes, path: bytes, authorization: bytes, body: bytes) -> bytes:
        if path == b"/token":
            account = dict(parse_qsl(body.decode()))["code"]
            token = f"{account}.{self.bearer}"
            self.accounts[f"Bearer {token}".encode()] = b'"query":"%b ' % account.encode()
            reply = {"access_token": token, "token_type": "Bearer", "expires_in": TOKEN_SECONDS}
            return self._http(200, json.encode(reply))
        if path.startswith(b"/.well-known/"):
            return self._http(404)
        if path == PERSONAL:
            if (their_query := self.accounts.get(authorization)) is None:
                return self._http(401)
            if b'"tools/call"' in body and their_query not in body:
                return self._http(403)
            path, authorization = b"/few/mcp", self.authorization
        return super().respond(verb, path, authorization, body)


if __name__ == "__main__":
    uvloop.run(main(Provider))
