"""Entries whose address and headers differ by customer. No provider is contacted."""

import json

import pytest

from trunkline.connections.oauth import profile_of
from trunkline.connectors import Draft, catalog, connectors, drafts
from trunkline.connectors.catalog.variables import Variable
from trunkline.errors import Problem
from trunkline.provisioning.importing import catalog_entry as entry_for_url

SNOWFLAKE = {"account": "a", "database": "DB", "schema": "S", "server": "M"}


@pytest.fixture
def database_kind():
    return "sqlite"


def filled(id, **values):
    draft = drafts.with_variables(Draft(catalog=id, variables=values or None), None)
    return drafts.revise(drafts.new_connector(draft, None), draft)


@pytest.mark.parametrize(
    ("id", "values", "origin"),
    [
        ("netsuite", {"account": " 123_SB1 "}, "123-sb1.suitetalk.api.netsuite.com"),
        ("netsuite", {"account": 123}, "123.suitetalk.api.netsuite.com"),
        ("servicenow", {"instance": "https://Acme.service-now.com/now"}, "acme.service-now.com"),
        ("github-enterprise", {"subdomain": "acme.ghe.com"}, "copilot-api.acme.ghe.com"),
        (
            "databricks",
            {"workspace": "adb-1.2.azuredatabricks.net/"},
            "adb-1.2.azuredatabricks.net",
        ),
        ("snowflake", SNOWFLAKE, "a.snowflakecomputing.com"),
        ("salesforce", {}, "api.salesforce.com"),
        ("microsoft-365", {"tenant": "acme.example"}, "workiq.svc.cloud.microsoft"),
    ],
)
def test_values_are_read_as_people_type_them(id, values, origin):
    connector = filled(id, **values)
    assert connector.origin == f"https://{origin}"
    assert "{" not in connector.url + (connector.auth.token_endpoint or "")
    assert profile_of(connector).from_catalog and not drafts.is_custom(connector)
    assert entry_for_url(connector.url).id == id


@pytest.mark.parametrize(
    ("id", "values", "field"),
    [
        ("netsuite", {}, "variables.account"),
        ("netsuite", {"acount": "1"}, "variables"),
        ("servicenow", {"instance": "other.example#"}, "variables.instance"),
        ("servicenow", {"instance": "a", "server": ".."}, "variables.server"),
        ("databricks", {"workspace": "other.example"}, "variables.workspace"),
        ("salesforce", {"server": "platform/other"}, "variables.server"),
        ("snowflake", SNOWFLAKE | {"role": "a\r\nb: c"}, "variables.role"),
        ("notion", {"tenant": "a"}, "variables"),
    ],
)
def test_a_value_that_does_not_fit_is_refused_at_its_field(id, values, field):
    with pytest.raises(Problem) as refused:
        filled(id, **values)
    assert refused.value.field == field


def test_a_tenant_goes_into_the_sign_in_endpoints():
    facts = profile_of(filled("microsoft-365", tenant="t-1")).facts
    assert facts.token_endpoint == "https://login.microsoftonline.com/t-1/oauth2/v2.0/token"


def test_an_empty_optional_variable_sends_no_header():
    assert filled("snowflake", **SNOWFLAKE).auth.headers is None
    assert list(filled("snowflake", **SNOWFLAKE, role="R").auth.headers) == ["X-Snowflake-Role"]


def test_a_self_hosted_server_does_not_get_the_shared_redirect_uri():
    connector = filled("gitlab-self-managed", host="git.example:8443")
    assert not profile_of(connector).from_catalog
    assert profile_of(connector).scopes == ("mcp",)


def test_an_entry_cannot_name_a_variable_that_it_lacks(tmp_path):
    (tmp_path / "entries").mkdir()
    text = (catalog.FOLDER / "entries" / "netsuite.toml").read_text()
    (tmp_path / "entries" / "a.toml").write_text(text.replace("/v1/all", "/{version}"))
    with pytest.raises(ValueError, match="variables"):
        catalog.read_entry(tmp_path, "a")


@pytest.mark.parametrize("way", ["page", "rest", "file", "command"])
async def test_each_way_of_adding_takes_them(
    way, world, start_desk, catalog_entry, http_as, api, personal_key, trunkline
):
    desk, ana = await start_desk(), await world.person("ana", admin=True)
    await world.allow(desk.url)
    root, _, path = desk.url.rpartition("/")
    variables = {"path": Variable(label="Path"), "team": Variable(label="Team")}
    catalog_entry(
        "deepwiki", url=root + "/{path}", variables=variables, headers={"X-Team": "t-{team}"}
    )
    body = {"catalog": "deepwiki", "variables": {"path": path, "team": " blue "}}
    rest = api(await personal_key(ana))
    if way == "page":
        admin, panel = await http_as(ana), "/admin/connectors/new/catalog/deepwiki"
        assert 'name="variables.team"' in (await admin.get(panel)).text
        form = {f"variables.{name}": value for name, value in body["variables"].items()}
        await admin.post(panel, data=form | {"kind": "none", "who": "everyone"})
    elif way == "rest":
        await rest.post("/admin/connectors", json=body)
    elif way == "file":
        file = {"text": json.dumps({"connectors": [body]})}
        await rest.post("/admin/apply", json=file)
        assert (await rest.post("/admin/apply", json=file)).json()["changes"] == []
    else:
        await trunkline("connectors", "add", "deepwiki", f"--var=path={path}", "--var=team=blue")
    saved = await world.db.read(connectors.get, "deepwiki")
    assert saved.url == desk.url
    assert saved.open_secret(world.db.vault).headers == {"X-Team": "t-blue"}
