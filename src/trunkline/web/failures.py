"""Turn errors into responses: the form again, a redirect to sign-in, an error page, or JSON."""

from urllib.parse import urlencode

from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response

from trunkline.errors import Forbidden, NotFound, Problem, Unavailable
from trunkline.identity.passwords import TooManyGuesses
from trunkline.settings import Settings
from trunkline.web.forms import EditConflict, Failure, Forms, with_labels
from trunkline.web.page import PageRequest, SignInNeeded
from trunkline.web.security import HEADERS

STATUSES = {
    SignInNeeded: 401,
    Forbidden: 403,
    NotFound: 404,
    EditConflict: 409,
    TooManyGuesses: 429,
    Unavailable: 503,
}
TITLES = {
    403: "You can't do that here",
    404: "Not found",
    405: "Not found",
    413: "Too large",
    500: "Something went wrong",
    503: "Not available right now",
}


async def answer(page: PageRequest, problem: Problem) -> Response:
    """Return the response for a `Problem` that a route raised."""
    status = next((code for kind, code in STATUSES.items() if isinstance(problem, kind)), 422)
    if _wants_json(page.request):
        return JSONResponse({"error": problem.message, "field": problem.field}, status)
    if isinstance(problem, SignInNeeded):
        return page.redirect("/signin?" + urlencode({"next": page.address}))
    if "_page" in page.form:
        again = await page.render_form_page(Forms(Failure(page.form, problem)))
        if isinstance(again, HTMLResponse) and again.status_code == 200:
            again.status_code = status
            return again
    return _error_page(page, status, problem.message)


async def outside_a_handler(request: Request, error: Exception) -> Response:
    """Return the response for an unknown URL, a malformed request or an unexpected exception."""
    status, message = _describe(error)
    if _wants_json(request):
        response: Response = JSONResponse({"error": message, "field": None}, status)
    else:
        try:
            page = await PageRequest.open(request)
        except Unavailable:
            page = PageRequest(request, Settings())
        response = _error_page(page, status, message)
    response.headers.update(HEADERS)
    return response


def _describe(error: Exception) -> tuple[int, str]:
    match error:
        case HTTPException(status_code=404 | 405):
            return error.status_code, "There is no page at this address."
        case HTTPException():
            return error.status_code, error.detail
        case RequestValidationError():
            names = ", ".join(str(fault["loc"][-1]) for fault in error.errors())
            return 400, f"The request has a missing or wrong value for: {names}."
        case Unavailable():
            return 503, error.message
    return 500, "Trunkline could not finish this. Try again; if it keeps failing, tell an admin."


def _error_page(page: PageRequest, status: int, message: str) -> Response:
    title = TITLES.get(status, "That did not work")
    return page.render("error.html", status=status, title=title, message=with_labels(message))


def _wants_json(request: Request) -> bool:
    accepted = request.headers.get("accept", "")
    return "text/html" not in accepted and ("json" in accepted or "event-stream" in accepted)
