"""Schemathesis sends what the OpenAPI document allows, and what it does not, to every route."""

import asyncio

import hypothesis
import pytest
from hypothesis import strategies

from tests.support.rest import app_token, call, ok
from trunkline.egress.dialling import Dialler
from trunkline.egress.errors import Unreachable
from trunkline.policy import Surface

EXAMPLES = 6
AREAS = {
    "agent": "token",
    "notebook": "token",
    "app token": "token",
    "app key": "app_key",
    "member key": "/api/v1/me",
    "admin key": "/api/v1/admin",
}


@pytest.fixture
def database_kind(postgres):
    """The stricter of the two about what it is given."""
    return "postgres"


@pytest.fixture
def fenced_in(core, desk, model, monkeypatch):
    """No name resolves, and a generated address is refused before any socket is made."""
    ours = {desk.url.removesuffix("/mcp"), model.url}
    dial = Dialler.dial

    async def only_to_ours(self):
        if self._proxy or str(self._url) not in ours:
            raise Unreachable("This test reaches only its own servers.")
        return await dial(self)

    async def no_names(_host):
        raise OSError

    monkeypatch.setattr(Dialler, "dial", only_to_ours)
    monkeypatch.setattr(core.egress, "_resolver", no_names)


@pytest.mark.parametrize("kind", AREAS)
async def test_no_request_is_a_server_error(
    kind, fenced_in, api, base_url, world, model, app_key, personal_key
):
    model.otherwise = "Done."
    ana, ben = await world.person("ana", admin=True), await world.person()
    host = api(key := await app_key("Notes", "desk"))
    await ok(host.put("/app/people/u1", json={"groups": ["g"]}))
    await ok(host.put("/app/connectors/desk/access", json={"everyone": True}))
    secrets = {
        "agent": await world.token(ben),
        "notebook": await world.token(ben, surface=Surface.NOTEBOOK),
        "app token": await app_token(host, "u1"),
        "app key": key,
        "member key": await personal_key(ben),
        "admin key": await personal_key(ana),
    }
    card = await call(api(secrets["app token"]), "desk__write", {"text": "note"})
    real = {
        "person": "u1",
        "connector": "desk",
        "tool": "echo",
        "app": "notes",
        "person_id": ben.id,
    }
    real["id"] = card["id"] if kind == "app key" else ben.id
    document = await ok(api().get(base_url + "/api/openapi.json"))
    headers = {"Authorization": f"Bearer {secrets[kind]}"}
    statuses = await asyncio.to_thread(send_all, document, AREAS[kind], base_url, headers, real)
    assert {200, 422} <= statuses
    assert 401 not in statuses


def send_all(document, area, base_url, headers, real):
    import schemathesis
    from schemathesis import GenerationMode
    from schemathesis.checks import not_a_server_error
    from schemathesis.specs.openapi.checks import response_schema_conformance

    schema, statuses = schemathesis.openapi.from_dict(document), set()
    schema.validate()
    schema.config.generation.update(with_security_parameters=False)
    wanted = [
        schema[path][method]
        for path, operations in document["paths"].items()
        for method, operation in operations.items()
        if path.startswith(area) or area in operation["security"][0]
    ]
    # What takes things away goes last, so that the other routes have something to work on.
    wanted.sort(
        key=lambda each: (each.method == "delete" or "settings" in each.path, -len(each.path))
    )
    for operation in wanted:
        cases = operation.as_strategy()
        if operation.body:
            cases |= operation.as_strategy(generation_mode=GenerationMode.NEGATIVE)

        @hypothesis.settings(
            max_examples=EXAMPLES,
            derandomize=True,
            database=None,
            deadline=None,
            phases=[hypothesis.Phase.generate],
            suppress_health_check=list(hypothesis.HealthCheck),
        )
        @hypothesis.given(cases, strategies.booleans())
        def send(case, keep_generated_ids):
            if case.path_parameters and not keep_generated_ids:
                case.path_parameters = {k: real.get(k, v) for k, v in case.path_parameters.items()}
            response = case.call(base_url=base_url, headers=headers, timeout=120)
            statuses.add(response.status_code)
            case.validate_response(
                response, checks=[not_a_server_error, response_schema_conformance]
            )

        send()
    return statuses
