"""Walks every route of every page folder, whoever wrote it."""

import ast
import re
from pathlib import Path
from urllib.parse import quote

import pytest
from fastapi import APIRouter

from trunkline.web import application, assets, pages


@pytest.fixture
def database_kind():
    return "sqlite"


@pytest.fixture
def routes(node):
    unguarded, *guarded = application.create(node.core, node.features).routes
    assert unguarded is assets.ROUTE
    return [(method, route) for route in guarded for method in route.methods]


def sample(route):
    return re.sub(r"{[^}]+}", "1", route.path)


def test_the_public_routes_are_exactly_those_listed_in_their_folders(routes):
    listed = {
        (path.parent.name, line.strip())
        for path in Path(pages.__file__).parent.glob("*/public.txt")
        for line in path.read_text().splitlines()
        if line.strip()
    }
    public = {
        (route.endpoint.__module__.split(".")[3], f"{method} {route.path}")
        for method, route in routes
        if route.access == "public"
    }
    assert public == listed


def test_everything_under_admin_is_for_admins(routes):
    assert {route.access for _, route in routes if route.path.startswith("/admin")} == {"admin"}


def test_no_two_routes_answer_the_same_request(routes):
    requests = [(method, re.sub(r"{[^}]+}", "{}", route.path)) for method, route in routes]
    assert {request for request in requests if requests.count(request) > 1} == set()


async def test_a_stranger_is_sent_to_sign_in_by_every_other_route(routes, http_as):
    stranger = await http_as(None)
    for method, route in routes:
        if route.access != "public":
            answer = await stranger.request(method, sample(route))
            assert answer.headers.get("location", "").startswith("/signin?"), (method, route.path)


async def test_a_member_is_refused_by_every_admin_route(routes, http_as, world):
    member = await http_as(await world.person())
    for method, route in routes:
        if route.access == "admin":
            answer = await member.request(method, sample(route))
            assert answer.status_code == 403, (method, route.path)
            assert "This page is for admins" in answer.text


async def test_every_form_needs_the_csrf_token(routes, http_as, world):
    admin = await http_as(await world.person("ana", admin=True))
    del admin.headers["x-csrf-token"]
    for method, route in routes:
        if method != "GET" and route.csrf:
            answer = await admin.request(method, sample(route))
            assert answer.status_code == 403, (method, route.path)
            assert "out of date" in answer.text


async def test_no_page_fails_on_an_id_that_does_not_exist(routes, http_as, world):
    admin = await http_as(await world.person("ana", admin=True))
    for method, route in routes:
        if method == "GET":
            async with admin.stream(method, sample(route)) as answer:
                assert answer.status_code < 500, route.path


@pytest.mark.parametrize("database_kind", ["sqlite", "postgres"])
@pytest.mark.parametrize("odd", ["a\0b", "9" * 30])
async def test_no_page_fails_on_a_value_that_a_database_cannot_hold(
    routes, http_as, world, desk, odd
):
    admin, failed = await http_as(await world.person("ana", admin=True)), []
    query = dict.fromkeys(("q", "name", "page", "tool", "connector", "workspace"), odd)
    query["before"] = odd if odd.isdigit() else "1"
    for method, route in routes:
        real = route.path.replace("{connector_id}", "desk")
        path = re.sub(r"{[^}]+}", quote(odd), real)
        if method == "GET":
            async with admin.stream(method, path, params=query) as answer:
                failed += [route.path] * (answer.status_code >= 500)
    assert failed == []


def test_a_route_that_does_not_say_who_may_use_it_stops_the_start():
    router = APIRouter()
    router.get("/open")(lambda: "open")
    with pytest.raises(TypeError, match="who may use it"):
        list(application.guarded_routes(router))


def test_no_page_module_hides_a_name_in_its_folders_init():
    """Importing `folder.x` rebinds `x` in the folder's `__init__.py`, and mypy does not see it."""
    hidden = []
    for init in Path(pages.__file__).parent.glob("*/__init__.py"):
        package, names = f"{pages.__name__}.{init.parent.name}", set()
        for node in ast.parse(init.read_text()).body:
            if isinstance(node, ast.ImportFrom) and node.module != package:
                names.update(alias.asname or alias.name for alias in node.names)
            elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                names.add(node.name)
        hidden += [path for path in init.parent.glob("*.py") if path.stem in names]
    assert hidden == []
