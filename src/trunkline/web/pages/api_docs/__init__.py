"""The reference page of the REST API, rendered from its OpenAPI document."""

import asyncio
from functools import cache

from markupsafe import Markup
from starlette.responses import Response

from trunkline.api import openapi
from trunkline.protocol import Json
from trunkline.web import Page, public_router, templating

AUDIENCES = {
    "token": "With an assistant's token",
    "app_key": "With an app's key",
    "personal_key": "With a personal key",
}

router = public_router("/api")


@router.get("")
async def root(page: Page) -> Response:
    return page.redirect("/api/docs")


@router.get("/docs")
async def docs(page: Page) -> Response:
    return page.render("api_docs/docs.html", reference=await asyncio.to_thread(_reference))


@cache
def _reference() -> Markup:
    """Render the operations, grouped by the credential that they take and then by topic."""
    document = openapi.document()
    parts: dict[str, dict[str, list[Json]]] = {scheme: {} for scheme in AUDIENCES}
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            (scheme,) = operation["security"][0]
            topic = parts[scheme].setdefault(operation["tags"][0], [])
            topic.append(operation | {"method": method.upper(), "path": path})
    template = templating.environment().get_template("api_docs/reference.html")
    return Markup(template.render(parts=parts, titles=AUDIENCES, components=document["components"]))
