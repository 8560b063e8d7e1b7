"""The object that every route handler receives: the user, the request, and ways to respond."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Self, TypeVar
from urllib.parse import quote, unquote, urlencode, urlsplit

from fastapi import Depends
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import Match

from trunkline.connectors import Connector, connectors
from trunkline.core import Core
from trunkline.errors import Problem
from trunkline.features import Features
from trunkline.identity import Person, audit, sessions
from trunkline.settings import Settings
from trunkline.store import Database
from trunkline.web import templating
from trunkline.web.browser import Browser
from trunkline.web.forms import Failure, Form, Forms
from trunkline.web.security import local_path

T = TypeVar("T")

# Keys in the ASGI scope.
FORMS = "trunkline.forms"
PAGE = "trunkline.page"


@dataclass(frozen=True)
class Paging:
    """One page of a long list. Pages are numbered from 1."""

    number: int
    size: int

    @classmethod
    def parse(cls, number: str, size: int) -> "Paging":
        return cls(int(number) if re.fullmatch(r"[1-9][0-9]{0,6}", number) else 1, size)

    @property
    def offset(self) -> int:
        return (self.number - 1) * self.size

    def slice(self, items: Sequence[T]) -> Sequence[T]:
        return items[self.offset : self.offset + self.size]


class SignInNeeded(Problem):
    """The route needs a signed-in person, and there is none."""


class PageRequest:
    """One request for a page. A handler declares it with the `Page` annotation."""

    def __init__(self, request: Request, settings: Settings) -> None:
        self.request = request
        self.core: Core = request.app.state.core
        self.features: Features = request.app.state.features
        self.db: Database = self.core.db
        self.settings = settings
        self.public_url = settings.public_url
        https = request.scope["scheme"] == "https" or self.public_url.startswith("https:")
        self.browser = Browser(request, https=https)
        self.visitor: Person | None = None
        self.form = Form()
        self.forms: Forms = request.scope.get(FORMS) or Forms()
        request.scope[PAGE] = self

    @classmethod
    async def open(cls, request: Request, *, use_session: bool = True) -> Self:
        """Load the settings and the signed-in person, and name that person in the audit log."""
        core: Core = request.app.state.core
        page = cls(request, await core.settings())
        if use_session:
            now = core.clock.now()
            page.visitor = await sessions.person_of(core.cache, page.browser.secret, now)
        audit.actor.set(page.visitor.label if page.visitor else "Trunkline")
        return page

    @property
    def person(self) -> Person:
        """The signed-in person. If there is none, raise `SignInNeeded`, which leads to sign-in."""
        if self.visitor is None:
            raise SignInNeeded("You have been signed out. Reload the page to sign in again.")
        return self.visitor

    @property
    def posted(self) -> bool:
        return self.request.method not in ("GET", "HEAD")

    @property
    def address(self) -> str:
        """The path and query of the page being viewed, or for a POST, of the page with the form."""
        if self.posted:
            # If the POST was refused before its body was read, only the Referer names the page.
            referer = "/" + "".join(self.request.headers.get("referer", "").split("/", 3)[3:])
            return local_path(self.form.raw("_page") or referer)
        scope = self.request.scope
        query = quote(scope["query_string"], safe="%&=+/:,@")
        return local_path(quote(scope["path"]) + (f"?{query}" if query else ""))

    @property
    def client_address(self) -> str:
        return self.request.client.host if self.request.client else ""

    async def connectors(self) -> Mapping[str, Connector]:
        """Return every connector by id, whether or not this person may use it."""
        return await connectors.cached(self.core.cache)

    def render(self, template: str, /, *, status: int = 200, **values: Any) -> Response:
        return HTMLResponse(templating.render(template, self, values), status)

    def failed(self, problem: Problem, template: str, /, **values: Any) -> Response:
        """Show the posted form again with an error, when no GET route renders that form."""
        self.forms = Forms(Failure(self.form, problem))
        return self.render(template, status=422, **values)

    async def render_form_page(self, forms: Forms) -> Response | None:
        """Render the page that the posted form was on, through its own route and access check."""
        path, _, query = self.address.partition("?")
        scope = {
            **self.request.scope,
            "method": "GET",
            "path": unquote(path),
            "raw_path": path.encode(),
            "query_string": query.encode(),
            "path_params": {},
            FORMS: forms,
        }
        for route in self.request.app.state.page_routes:
            match, found = route.matches(scope)
            if match is Match.FULL:
                handler = route.get_route_handler()
                response: Response = await handler(Request(scope | found, _no_body))
                return response
        return None

    def redirect(self, path: str, message: str | None = None, tone: str = "ok") -> Response:
        """Redirect within this site, with an optional flash message. External URLs become `/`."""
        if message:
            self.browser.flash(message, tone)
        return RedirectResponse(local_path(path), 303)

    def back(self, message: str | None = None, tone: str = "ok") -> Response:
        """Redirect to the page that the form was posted from."""
        return self.redirect(self.address, message, tone)

    def leave(self, url: str) -> Response:
        """Send the client to another site.

        A browser goes by way of an interim page, because the CSP's `form-action` also applies to
        the redirects that follow a POST.
        """
        parts = urlsplit(url)
        if parts.scheme in ("", "javascript", "data", "vbscript", "file", "blob"):
            raise Problem("Trunkline cannot send you to that kind of address.")
        if "text/html" not in self.request.headers.get("accept", ""):
            return RedirectResponse(url, 303)
        return self.render("leave.html", url=url, destination=parts.hostname or parts.scheme)

    def paging(self, size: int = 50) -> Paging:
        return Paging.parse(self.request.query_params.get("page", ""), size)

    def url_with(self, **changes: object) -> str:
        """Return this page's URL with some query parameters replaced. An empty value drops one."""
        query = {**self.request.query_params, **changes}
        kept = urlencode({name: value for name, value in query.items() if value not in (None, "")})
        return self.address.partition("?")[0] + (f"?{kept}" if kept else "")

    def nearest(self, links: Iterable[str]) -> str | None:
        """Return the longest of `links` that is this page's path or a parent of it."""
        here = self.address.partition("?")[0] + "/"
        return max((link for link in links if here.startswith(link + "/")), key=len, default=None)


async def _no_body() -> dict[str, str]:
    return {"type": "http.request"}


async def _page_in_scope(request: Request) -> PageRequest:
    page: PageRequest = request.scope[PAGE]
    return page


Page = Annotated[PageRequest, Depends(_page_in_scope)]
