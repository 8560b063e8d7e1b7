"""The demo's own server: the scripted assistant, and links that sign a sample person in.

Trunkline has no way in without a password, so this fills in its forms as a browser would.
"""

import asyncio
import re
from secrets import token_urlsafe

import httpx2
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.routing import Route

from examples.demo.accounts import PEOPLE
from examples.demo.assistant import chat_completions

CSRF_TOKEN = re.compile(r'name="csrf-token" content="([^"]+)"')


class Host:
    def __init__(self, origin: str, trunkline_url: str) -> None:
        self.origin, self.trunkline_url = origin, trunkline_url
        self.password = token_urlsafe(12)
        self._people = {token_urlsafe(12): email for email in PEOPLE}

    def app(self) -> Starlette:
        return Starlette(
            routes=[
                Route("/v1/chat/completions", chat_completions, methods=["POST"]),
                Route("/as/{secret}", self._sign_in),
            ]
        )

    def links(self) -> dict[str, str]:
        return {email: f"{self.origin}/as/{secret}" for secret, email in self._people.items()}

    async def wait_for_trunkline(self) -> None:
        async with self._browser() as browser:
            while True:
                try:
                    await browser.get("/healthz")
                    return
                except httpx2.TransportError:
                    await asyncio.sleep(0.1)

    async def enrol(self, email: str, invitation: str) -> None:
        """Accept the person's invitation, and connect their mail. Tickets is left for them."""
        async with self._browser() as browser:
            await _submit(browser, invitation, name=PEOPLE[email], password=self.password)
            at_the_service = await _submit(browser, "/connect/mail")
            chosen = await browser.post(at_the_service.url, data={"person": email})
            chosen.raise_for_status()

    async def _sign_in(self, request: Request) -> Response:
        """Sign in, and hand the session to the visitor. A host's ports all share its cookies."""
        if (email := self._people.get(request.path_params["secret"])) is None:
            return PlainTextResponse("Use a link that this run of the demo printed.", 404)
        async with self._browser() as browser:
            try:
                await _submit(browser, "/signin", email=email, password=self.password)
            except httpx2.HTTPStatusError:  # the password has been changed
                return RedirectResponse(f"{self.trunkline_url}/signin", 303)
            response = RedirectResponse(f"{self.trunkline_url}/chat", 303)
            for name, value in browser.cookies.items():
                response.set_cookie(name, value, httponly=True)
            return response

    def _browser(self) -> httpx2.AsyncClient:
        return httpx2.AsyncClient(
            base_url=self.trunkline_url, follow_redirects=True, trust_env=False, timeout=60
        )


async def _submit(browser: httpx2.AsyncClient, address: str, **fields: str) -> httpx2.Response:
    """Open a page, and post its form."""
    page = (await browser.get(address)).raise_for_status()
    token = CSRF_TOKEN.findall(page.text)[0]
    return (await browser.post(address, data={"_csrf": token, **fields})).raise_for_status()
