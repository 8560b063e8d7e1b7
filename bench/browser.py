"""Open pages and submit their forms as a browser does, and insist that each post succeeds."""

import asyncio
import base64
import json
import re
from dataclasses import dataclass, field
from html.parser import HTMLParser
from typing import Any

import httpx2

from bench.processes import BUSY_SECONDS, BenchError
from bench.stopwatch import Stopwatch

SESSION, FLASH = "__Host-trunkline_session", "__Host-trunkline_flash"


@dataclass
class Form:
    actions: list[str]  # its own, and those of its buttons
    values: dict[str, list[str]] = field(default_factory=dict)


class Forms(HTMLParser):
    """A page's forms, each with the values that it would send untouched."""

    def __init__(self, page: str) -> None:
        super().__init__()
        self.found: list[Form] = []
        self._open = Form([])
        self._select: list[str] = []
        self._textarea: list[str] | None = None
        self.feed(page)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        given = {name: value or "" for name, value in attrs}
        name, kind, values = given.get("name"), given.get("type"), self._open.values
        if tag == "form" and given.get("method") == "post":
            self._open = Form([given["action"]])
            self.found.append(self._open)
        elif "formaction" in given:
            self._open.actions.append(given["formaction"])
        elif tag == "option" and ("selected" in given or not self._select):
            self._select[:] = [given.get("value", "")]
        elif not name or "disabled" in given or "form" in given or kind == "file":
            return
        elif tag == "select":
            self._select = values[name] = []
        elif tag == "textarea":
            self._textarea = values[name] = [""]
        elif tag == "input" and ("checked" in given or kind not in ("checkbox", "radio")):
            values.setdefault(name, []).append(given.get("value", ""))

    def handle_data(self, data: str) -> None:
        if self._textarea:
            self._textarea[0] += data.removeprefix("\n")

    def handle_endtag(self, tag: str) -> None:
        self._textarea = None
        if tag == "form":
            self._open = Form([])


class Browser:
    """One person's tab. `address` and `page` are what it shows."""

    def __init__(self, http: httpx2.AsyncClient, watch: Stopwatch, session: str = "") -> None:
        self._http, self._watch = http, watch
        self._cookies = {SESSION: session}
        self.address = self.page = ""

    async def open(self, address: str) -> None:
        await self._show(await self._request("GET", address))

    async def open_until(self, address: str, text: str) -> None:
        """Reload a page until background work has put this text on it."""
        async with asyncio.timeout(BUSY_SECONDS):
            await self.open(address)
            while text not in self.page:
                await asyncio.sleep(0.1)
                await self.open(address)

    async def submit(self, action: str, /, holding: str = "", **typed: Any) -> None:
        """Fill in the last form whose action ends in `action`, post it, and go where that leads.

        `holding` is a value that tells the form from others like it. None unticks a box.
        """
        for form in reversed(Forms(self.page).found):
            target = next((a for a in form.actions if a.partition("?")[0].endswith(action)), None)
            if target and (not holding or any(holding in each for each in form.values.values())):
                await self._show(await self._post(target, form.values | typed, "text/html"))
                return
        raise BenchError(f"{self.address} has no form that posts to {action}.")

    async def send(self, address: str, /, **values: Any) -> Any:
        """Post as the page's script does, and return the JSON of the answer, if it has any."""
        values["_csrf"] = self.find(r'"csrf-token" content="(\w+)"')
        answer = await self._post(address, values, "application/json")
        return answer.json() if "json" in answer.headers.get("content-type", "") else None

    def find(self, pattern: str) -> str:
        """Return the page's first match of a pattern, or of its last group if it has groups."""
        if found := re.search(pattern, self.page):
            return found[found.re.groups]
        raise BenchError(f"{self.address} does not show {pattern}: {_text(self.page)}")

    async def _post(self, address: str, values: dict[str, Any], accept: str) -> httpx2.Response:
        data = {name: value for name, value in values.items() if value is not None}
        async with self._watch.request("POST", address):
            answer = await self._request("POST", address, accept, data)
        # A refusal is quick, so timing one would flatter the page. Some are redirects.
        flash = self._cookies.get(FLASH, "").partition(".")[0]
        message, tone = json.loads(base64.urlsafe_b64decode(flash + "==")) if flash else ("", "ok")
        if tone != "ok":
            raise BenchError(f"POST {address} warned: {message}")
        if answer.headers.get("location", "").startswith("/signin?"):
            raise BenchError(f"POST {address} asked to sign in.")
        return answer

    async def _show(self, answer: httpx2.Response) -> None:
        while answer.is_redirect:
            answer = await self._request("GET", answer.headers["location"])
        self.address, self.page = answer.url.raw_path.decode(), answer.text

    async def _request(
        self, method: str, address: str, accept: str = "text/html", data: Any = None
    ) -> httpx2.Response:
        # The cookies are marked Secure, so a cookie jar would not send them to loopback's http.
        cookies = "; ".join(f"{name}={value}" for name, value in self._cookies.items() if value)
        headers = {"cookie": cookies, "accept": accept}
        answer = await self._http.request(method, address, headers=headers, data=data)
        for cookie in answer.headers.get_list("set-cookie"):
            name, _, value = cookie.partition(";")[0].partition("=")
            self._cookies[name] = value.strip('"')
        if answer.is_error:
            raise BenchError(
                f"{method} {address} answered {answer.status_code}: {_text(answer.text)}"
            )
        return answer


def _text(page: str) -> str:
    """Return the start of a page's error, or else of its main part, without the markup."""
    start = re.search(r'role="alert"|class="field-error', page) or re.search("<main|$", page)
    words = re.sub(
        r"<[^>]*>", " ", page[page.rfind("<", 0, start.start() + 1) :] if "<" in page else page
    )
    return " ".join(words.split())[:300]
