import json

import msgspec
import pytest

from trunkline.connectors.tool_rules import ALL_TOOLS, ToolNames
from trunkline.errors import Problem
from trunkline.provisioning import documents, import_formats, import_sheet, importing
from trunkline.provisioning.import_formats import Filler
from trunkline.provisioning.import_sheet import Subject

URL = "https://mcp.example.com/mcp"
BEARER = {"kind": "shared", "bearer": "k"}
CLEAN = (
    "user or group,server,tool\nben@example.com,desk,echo\nben@example.com,desk,wait\nops,desk,*"
)


def server(entry, **answers):
    return import_formats.read_server("s", import_formats.Entry(entry), Filler(answers, {}))


def wrapper(*arguments, **more):
    return {"command": "npx", "args": ["-y", "mcp-remote@latest", URL, *arguments], **more}


@pytest.mark.parametrize(
    "text",
    [
        '{"mcpServers": {"s": {}}}',
        '{"servers": {"s": {}}}',
        '{"mcp": {"servers": {"s": {}}}}',
        '{"mcpServers": {"s": {}}, "projects": {"/a": {"mcpServers": {"s": {}}}}}',
        '{"settings": {"mcp": {"servers": {"s": {}}}}}',
        '{"customizations": {"vscode": {"mcp": {"servers": {"s": {}}}}}}',
        "version: 1.2.1\nmcpServers:\n  s: {}",
        "model_list: []\nmcp_servers:\n  s: {}",
    ],
)
def test_servers_are_found_where_each_product_keeps_them(text):
    assert [key for key, _ in import_formats.servers_in(documents.parse("f", text.encode()))] == [
        "s"
    ]


@pytest.mark.parametrize(
    ("entry", "auth"),
    [
        ({"url": URL}, None),
        ({"serverUrl": URL, "headers": {"Accept": "application/json"}}, None),
        ({"url": URL, "headers": {"authorization": "Bearer ${env:KEY}"}}, BEARER),
        ({"url": URL, "headers": {"Authorization": "Bearer ${OTHER:-k}"}}, BEARER),
        ({"url": URL, "auth_type": "bearer_token", "auth_value": "os.environ/KEY"}, BEARER),
        (
            {"url": URL, "apiKey": {"source": "admin", "authorization_type": "bearer", "key": "k"}},
            BEARER,
        ),
        (
            wrapper("--new", "--header", "Authorization:${AUTH}", env={"AUTH": "Bearer ${KEY}"}),
            BEARER,
        ),
        (
            {"command": f"npx mcp-remote --host h {URL} --header 'Authorization: Bearer k'"},
            BEARER,
        ),
        ({"command": "cmd", "args": ["/c", "npx", "mcp-remote", URL, "3334", "--debug"]}, None),
        (
            {"url": URL, "auth_type": "api_key", "auth_value": "k", "static_headers": {"A": "b"}},
            {"kind": "shared", "headers": {"X-API-Key": "k", "A": "b"}},
        ),
        (
            {"url": URL, "auth_type": "basic", "auth_value": "no:0123"},
            {"kind": "shared", "headers": {"Authorization": "Basic bm86MDEyMw=="}},
        ),
        ({"url": URL, "headers": {"X-Token": "{{MINE}}"}}, {"kind": "token", "header": "X-Token"}),
        (
            {"url": URL, "apiKey": {"source": "user", "authorization_type": "bearer"}},
            {"kind": "token"},
        ),
        ({"url": URL, "extra_headers": ["Authorization"]}, {"kind": "token"}),
        (wrapper("--header", "Authorization: Bearer k", transport="stdio"), BEARER),
        (
            {"url": URL, "auth_type": "token", "auth_value": "Token k"},
            {"kind": "shared", "headers": {"Authorization": "Token k"}},
        ),
        (
            {"url": URL, "auth_type": "api_key", "auth_value": "k", "upstream_token_header": "K"},
            {"kind": "shared", "headers": {"K": "k"}},
        ),
        (
            {
                "url": URL,
                "static_headers": {"K": "${V}"},
                "env_vars": [{"name": "V", "value": "k"}],
            },
            {"kind": "shared", "headers": {"K": "k"}},
        ),
        (
            {
                "url": URL,
                "static_headers": {"Authorization": "Bearer ${KEY}"},
                "env_vars": [{"name": "KEY", "scope": "user"}],
            },
            {"kind": "token"},
        ),
        (
            {"url": URL, "auth_type": "oauth2", "issuer": URL, "upstream_resource": "auto"},
            {"kind": "oauth", "issuer": URL},
        ),
        ({"url": URL, "requiresOAuth": True}, {"kind": "oauth"}),
        (
            {"url": URL, "auth": {"CLIENT_ID": "c", "CLIENT_SECRET": "${KEY}", "scopes": ["a"]}},
            {"kind": "oauth", "client_id": "c", "client_secret": "k", "scopes": ("a",)},
        ),
        (
            wrapper("--static-oauth-client-info", json.dumps({"client_id": "c"})),
            {"kind": "oauth", "client_id": "c"},
        ),
        (
            {
                "url": URL,
                "auth_type": "oauth2",
                "oauth2_flow": "client_credentials",
                "token_url": URL,
            },
            {"kind": "oauth", "grant": "client_credentials", "token_endpoint": URL},
        ),
    ],
)
def test_the_address_and_credential_come_along(entry, auth):
    found = server(entry, KEY="k")
    assert (found.url, msgspec.to_builtins(found.auth), found.obstacles) == (URL, auth, [])


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({"command": "uvx", "args": ["files"]}, "as a service"),
        ({"url": URL, "headers": {"X-User": "{{LIBRECHAT_USER_ID}}"}}, "their own X-User"),
        ({"url": URL + "/{{MINE}}"}, "differs for each person"),
        ({"url": URL, "headers": {"X-Key": "${input:key}"}}, "given for key"),
        ({"url": URL, "auth_type": "aws_sigv4"}, "auth type"),
        ({"url": URL, "headersHelper": "/bin/key"}, "file or program"),
        (wrapper("--static-oauth-client-info", "@client.json"), "file or program"),
        ({"url": URL, "obo": {"scopes": "api://a/b"}}, "obo"),
        ({"url": URL, "oauth_headers": {"X-Key": "k"}}, "oauth_headers"),
        ({"url": URL, "spec_path": "api.json"}, "OpenAPI"),
        ({"url": [URL]}, "url is not text"),
        ("nonsense", "no url"),
    ],
)
def test_what_cannot_be_carried_over_is_named(entry, cause):
    assert cause in " ".join(server(entry).obstacles)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n").replace(",", ";") + "\r\n;;\r\n",
        "sep=;\nAccess list;;\n\n" + CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.partition("\n")[2],
        'Tool,Notes,MCP Server,User/Group\n"echo, wait",x, Desk , Ben@Example.com\nAll,,desk,ops',
        "User,Group,Server,Tools\nben@example.com,,desk,echo;wait\n,ops,desk,*",
    ],
)
def test_a_csv_reads_the_same_however_a_spreadsheet_saved_it(text):
    ben = {Subject("person", "ben@example.com"): ToolNames(frozenset({"echo", "wait"}))}
    expected = {"desk": ben | {Subject("group", "ops"): ALL_TOOLS}}
    assert import_sheet.read("a.csv", text.encode(), ["desk"]) == expected


def test_a_row_that_could_mean_two_things_is_refused_with_its_line():
    with pytest.raises(Problem) as refused:
        import_sheet.read(
            "a.csv", f"{CLEAN}\n,desk,echo\nops,desk,\nops,dsk,echo".encode(), ["desk"]
        )
    causes = {5: "group is missing", 6: "tool is missing", 7: "no server called dsk"}
    for note, (line, cause) in zip(refused.value.__notes__, causes.items(), strict=True):
        assert note.startswith(f"a.csv:{line}: ") and cause in note


@pytest.mark.parametrize(("given", "seconds"), [("30.5", 30.5), ("1800", 1800), ("30000", 30)])
def test_a_timeout_is_in_seconds_unless_it_is_too_long_for_that(given, seconds):
    assert server({"url": URL, "timeout": given}).timeout == seconds


def test_nobody_had_a_tool_that_was_not_pinned():
    found = server({"url": URL, "pinned_tools": {"a": {}, "b": {}}, "disallowed_tools": ["b"]})
    assert found.tools == ToolNames(frozenset({"a"}))


def test_a_server_that_its_project_has_switched_off_stays_off():
    project = {"mcpServers": {"a": {"url": URL}, "b": {"url": URL}}, "disabledMcpServers": ["b"]}
    document = documents.parse("f", json.dumps({"projects": {"/p": project}}).encode())
    found = [
        import_formats.read_server(*pair, Filler({}, {}))
        for pair in import_formats.servers_in(document)
    ]
    assert [(each.key, each.enabled) for each in found] == [("a", True), ("b", False)]


def test_an_input_that_is_not_answered_takes_its_default():
    document = documents.parse("f", b'{"inputs": [{"id": "site", "default": "eu"}]}')
    for answers, filled in (({}, "eu"), ({"site": "us"}, "us")):
        assert Filler(answers, import_formats.inputs_in(document)).fill("${input:site}") == filled


def test_a_key_that_can_be_an_id_is_never_displaced():
    keys = ["Desk", "desk", "desk", "desk-2", "My Files"]
    assert importing.ids_for(keys) == ["desk-4", "desk", "desk-3", "desk-2", "my-files"]


@pytest.mark.parametrize(
    ("url", "entry_id"),
    [
        ("https://mcp.atlassian.com/v2/mcp", "atlassian"),
        ("https://mcp.atlassian.com/v1/sse", None),
        ("https://mcp.notion.com/sse", "notion"),
    ],
)
def test_an_address_gets_a_catalog_entry_only_if_that_can_sign_in_there(url, entry_id):
    entry = importing.catalog_entry(url)
    assert (entry and entry.id) == entry_id
