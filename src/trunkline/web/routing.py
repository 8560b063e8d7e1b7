"""Routers whose routes check access, CSRF and body size before their handler runs.

Every page route must come from `admin_router`, `member_router` or `public_router`, or the
application does not start.
"""

from collections.abc import Callable, Coroutine
from typing import Any, ClassVar, Literal

from fastapi import APIRouter
from fastapi.routing import APIRoute
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from trunkline.errors import Forbidden, Problem, Unavailable
from trunkline.fairness import Usage, current_usage
from trunkline.protocol.bodies import MEGABYTE, is_small, limited, make_room
from trunkline.web import failures
from trunkline.web.forms import SHOWN, Form, Forms, merge
from trunkline.web.page import PageRequest
from trunkline.web.security import comes_from_another_site

Access = Literal["admin", "member", "public"]
# Enough for one checkbox per tool of the largest connector, several times over.
MOST_FIELDS = 25_000


class GuardedRoute(APIRoute):
    """A route that checks access, reads and merges the form, and renders any `Problem`."""

    access: ClassVar[Access]
    csrf: ClassVar[bool]
    body_megabytes: ClassVar[int]

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handler = super().get_route_handler()

        async def guarded(request: Request) -> Response:
            scope, limit = request.scope, self.body_megabytes * MEGABYTE
            request = Request(scope, limited(scope, request.receive, limit, _too_large))
            page = await PageRequest.open(request, use_session=self.csrf)
            current_usage.set(usage := Usage(page.core.memory, ""))
            try:
                self._admit(page)
                if self.access != "public":
                    usage.person_id = page.person.id
                    if not is_small(scope):
                        await make_room(scope, usage, limit)
                if page.posted and self.csrf:
                    await self._read_form(page)
                if SHOWN in page.form and self.access != "public":
                    await _merge_with_saved(page)
                response = await handler(page.request)
            except Problem as problem:
                response = await failures.answer(page, problem)
            finally:
                usage.release()
                await page.request.close()
            page.browser.write_cookies(response)
            return response

        return guarded

    def _admit(self, page: PageRequest) -> None:
        if self.access == "public":
            return
        if not page.person.is_admin and self.access == "admin":
            raise Forbidden("This page is for admins. Ask one of them if you need something here.")

    async def _read_form(self, page: PageRequest) -> None:
        request = page.request
        if comes_from_another_site(request, page.public_url):
            raise Forbidden("This form was sent from another site, so nothing was done.")
        data = await request.form(
            max_fields=MOST_FIELDS, max_part_size=self.body_megabytes * MEGABYTE
        )
        page.form = form = Form(data)
        if not page.browser.issued(request.headers.get("x-csrf-token") or form.raw("_csrf")):
            # Signing in or out in one tab changes the CSRF token of all the others.
            remedy = "Try again" if "_page" in form else "Reload it and try again"
            if not page.browser.secret:
                remedy = f"Open {page.public_url}, allow its cookies and try again"
            raise Forbidden(f"This page was out of date, so nothing was done. {remedy}.")
        for name in data:
            if any("\0" in value for value in form.all(name)):
                raise Problem("Remove the null character from this text.", field=name)


def _too_large(limit: int) -> HTTPException:
    return HTTPException(413, f"That is more than {limit // MEGABYTE} MB in all. Send less.")


async def _merge_with_saved(page: PageRequest) -> None:
    """Give each field that the user did not touch the value that is saved now."""
    forms = Forms()
    response = await page.render_form_page(forms)
    if response is not None and response.status_code >= 500:
        raise Unavailable("Trunkline could not read what is saved, so it saved nothing. Try again.")
    # There is nothing to merge if the page no longer renders this form: either the form is the
    # second step of a flow, or the thing that it edits has been deleted.
    if current := forms.rendered.get(page.form.raw("_form")):
        page.form, conflict = merge(page.form, current)
        if conflict:
            raise conflict


def admin_router(prefix: str = "", *, body_megabytes: int = 10) -> APIRouter:
    """Return a router for admins only."""
    return _router(prefix, access="admin", csrf=True, body_megabytes=body_megabytes)


def member_router(prefix: str = "", *, body_megabytes: int = 10) -> APIRouter:
    """Return a router for anyone who is signed in, admins included."""
    return _router(prefix, access="member", csrf=True, body_megabytes=body_megabytes)


def public_router(prefix: str = "", *, csrf: bool = True, body_megabytes: int = 10) -> APIRouter:
    """Return a router that needs no sign-in. List its routes in the folder's `public.txt`.

    Use `csrf=False` for routes that programs call: cookies are then ignored, and no form is read.
    """
    return _router(prefix, access="public", csrf=csrf, body_megabytes=body_megabytes)


def _router(prefix: str, **rules: object) -> APIRouter:
    return APIRouter(prefix=prefix, route_class=type("GuardedRoute", (GuardedRoute,), rules))
