"""What the shipped entries say, where a slip would cost safety or a sign-in."""

import re

import pytest

from trunkline.connectors.catalog import ToolCorrections, entries, find, most_used_first

IN_DEPTH = (
    "gmail google-drive google-calendar google-docs atlassian notion linear asana github slack "
    "hubspot attio apollo stripe sentry exa firecrawl"
)


def test_there_are_a_hundred_distinct_services():
    catalog = entries()

    assert len(catalog) >= 100
    assert len({entry.url for entry in catalog}) == len(catalog)
    assert len({entry.name for entry in catalog}) == len(catalog)
    assert all(re.fullmatch(r"[a-z][a-z0-9-]*", entry.id) for entry in catalog)


@pytest.mark.parametrize("id", IN_DEPTH.split())
def test_the_main_services_have_steps_notes_remedies_and_tool_rules(id):
    entry = find(id)

    assert entry.steps and entry.notes and entry.remedies
    assert entry.tools != ToolCorrections()


def test_the_forty_most_used_come_first_and_know_their_tools():
    ranked = most_used_first(entries())[:40]

    assert [entry.rank for entry in ranked] == list(range(1, 41))
    assert [entry.id for entry in ranked if entry.tools == ToolCorrections()] == []
    assert [entry.id for entry in ranked if entry.tools_from is None] == []


def test_of_the_forty_only_granola_has_no_rule_for_a_tool_that_writes():
    only_reads = [
        entry.id
        for entry in most_used_first(entries())[:40]
        if entry.tools == ToolCorrections(reads=entry.tools.reads)
    ]

    assert only_reads == ["granola"]


def test_no_pattern_overrides_a_tool_that_its_entry_names():
    for entry in entries():
        rules = entry.tools
        assert {rules.correction(name) for name in rules.reads} <= {"reads"}, entry.id
        assert {rules.correction(name) for name in rules.changes} <= {"changes"}, entry.id


def test_a_client_is_shared_only_between_entries_with_one_token_endpoint():
    grouped = [entry for entry in entries() if entry.client_group]

    assert {(entry.client_group, entry.oauth.token_endpoint) for entry in grouped} == {
        ("google", "https://oauth2.googleapis.com/token")
    }


@pytest.mark.parametrize("id", ["gmail", "google-drive", "google-calendar", "google-docs"])
def test_google_is_set_up_so_that_connections_last(id):
    entry = find(id)
    steps = " ".join(entry.steps)

    assert "Internal audience" in steps and "Web application" in steps
    assert entry.client_group == "google" and entry.oauth.needs_client
    assert entry.oauth.authorize_params == {"access_type": "offline", "prompt": "consent"}


def test_search_and_servers_without_sign_in_are_open_web_and_nothing_else_is():
    for entry in entries():
        assert entry.open_web == (entry.category == "Web search" or entry.auth == "none"), entry.id


@pytest.mark.parametrize(
    ("id", "tool", "correction", "locked"),
    [
        ("gmail", "send_message", "changes", True),
        ("gmail", "reply", "changes", True),
        ("gmail", "forward", "changes", True),
        ("gmail", "create_draft", None, False),
        ("gmail", "trash_thread", "destructive", False),
        ("gmail", "untrash_thread", "changes", False),
        ("gmail", "unlabel_thread", "changes", False),
        ("google-drive", "share_file", "changes", True),
        ("notion", "notion-update-page", "changes", False),
        ("notion", "notion-spawn-session", "changes", True),
        ("notion", "notion-send-message-to-session", "changes", True),
        ("notion", "notion-delete-pages", "destructive", False),
        ("todoist", "complete-tasks", "changes", False),
        ("todoist", "delete-object", "destructive", False),
        ("sentry", "update_issue", "changes", False),
        ("github", "projects_write", "changes", False),
        ("github", "create_pull_request_with_copilot", "changes", True),
        ("github-enterprise", "merge_pull_request", "changes", True),
        ("cloudflare-bindings", "d1_database_query", "changes", True),
        ("microsoft-365", "do_action", "changes", True),
        ("snowflake", "Run_SQL_tool", "changes", True),
        ("google-chat", "send_message", "changes", True),
        ("slack", "slack_send_message", "changes", True),
        ("slack", "slack_schedule_message", "changes", True),
        ("slack", "slack_send_message_draft", None, False),
        ("slack", "slack_read_thread", "reads", False),
        ("linear", "save_issue", "changes", False),
        ("linear", "delete_comment", "destructive", False),
        ("atlassian", "executeWrite", "changes", True),
        ("atlassian", "executeDestructive", "destructive", False),
        ("apollo", "apollo_people_match", "changes", False),
        ("apollo", "apollo_emailer_campaigns_add_contact_ids", "changes", True),
        ("stripe", "stripe_api_write", "changes", True),
        ("sentry", "execute_sentry_tool", "changes", True),
        ("cloudflare", "execute", "changes", True),
        ("gitlab", "add_commit", "changes", False),
        ("gitlab", "save_work_item", "changes", False),
        ("gitlab", "save_merge_request", "changes", False),
        ("gitlab", "accept_merge_request", "changes", True),
        ("gitlab-self-managed", "save_pipeline", "changes", True),
        ("gitlab", "start_duo_session", "changes", True),
        ("gitlab", "manage_pipeline", "destructive", False),
        ("trello", "trelloWriteCard", "changes", False),
        ("zoom", "search_zoom", "reads", False),
        ("zoom", "create_new_file_with_markdown", "changes", False),
        ("datadog", "upsert_datadog_dashboard", "changes", False),
        ("datadog", "execute_code", "changes", True),
        ("datadog", "datadog_remote_action_restricted_shell_run_command", "changes", True),
        ("datadog", "delete_datadog_dashboard", "destructive", False),
        ("intercom", "update_article", "changes", True),
        ("apollo", "apollo_emailer_messages_send_now", "changes", True),
        ("apollo", "apollo_emailer_campaigns_approve", "changes", True),
        ("clickup", "clickup_execute_operator", "changes", True),
        ("clickup", "clickup_remove_tag_from_task", "changes", False),
        ("miro", "board_share", "changes", True),
        ("calendly", "organizations-create_organization_invitation", "changes", True),
        ("airtable", "create_automation", "changes", True),
        ("canva", "edit-design", "changes", False),
        ("monday", "undo_action", "changes", False),
        ("firecrawl", "firecrawl_monitor_create", "changes", True),
        ("github", "create_gist", "changes", True),
    ],
)
def test_tools_are_classed_and_locked(id, tool, correction, locked):
    rules = find(id).tools

    assert (rules.correction(tool), rules.locks(tool)) == (correction, locked)


def test_the_stricter_rule_wins():
    rules = ToolCorrections(
        reads=("a", "b", "c"), changes=("a",), locked=("b", "c"), destructive=("c",)
    )

    assert [rules.correction(name) for name in "abc"] == ["changes", "changes", "destructive"]


def test_write_scopes_are_asked_for_only_once_changes_are_allowed():
    oauth = find("google-drive").oauth
    drive = "https://www.googleapis.com/auth/drive"
    reading = {f"{drive}.readonly", "openid", "email"}

    assert set(oauth.scopes(allow_changes=False)) == reading
    assert set(oauth.scopes(allow_changes=True)) == reading | {f"{drive}.file"}


def test_sending_no_scope_differs_from_leaving_scopes_to_the_server():
    assert find("hubspot").oauth.scopes(allow_changes=True) == ()
    assert find("attio").oauth.scopes(allow_changes=True) is None


@pytest.mark.parametrize(
    ("id", "error", "who"),
    [
        ("gmail", "Error 400: REDIRECT_URI_MISMATCH", "admin"),
        ("gmail", "org_internal", "person"),
        ("gmail", "access_denied: admin_policy_enforced", "provider_admin"),
        ("slack", "bad_redirect_uri", "admin"),
        ("github", "incorrect_client_credentials", "admin"),
        ("datadog", "invalid_redirect_uri", "provider_admin"),
    ],
)
def test_a_failed_sign_in_names_who_must_act(id, error, who):
    assert find(id).remedy_for(error).who == who


def test_an_unknown_failure_has_no_remedy():
    assert find("gmail").remedy_for("temporarily_unavailable") is None


def test_no_remedy_is_hidden_behind_an_earlier_one():
    for entry in entries():
        for remedy in entry.remedies:
            assert {entry.remedy_for(phrase) for phrase in remedy.match} == {remedy}, entry.id


@pytest.mark.parametrize(
    ("answer", "name"),
    [
        ({"results": [{"name": "Ana", "email": "ana@example.com"}]}, "ana@example.com"),
        ({"results": [{"name": " Ana ", "email": ""}]}, "Ana"),
        ({"results": []}, None),
        ({"email": {"verified": True}}, None),
        ("plain text", None),
    ],
)
def test_the_account_name_is_the_first_path_that_holds_text(answer, name):
    assert find("notion").oauth.account.name_in(answer) == name


def test_entries_that_share_a_client_agree_on_what_revoking_ends():
    agreed = {}
    for entry in (entry for entry in entries() if entry.client_group):
        per_user = entry.oauth.revokes_per_user
        assert agreed.setdefault(entry.client_group, per_user) == per_user, entry.id


def test_a_tool_that_runs_sql_is_locked_though_its_server_says_it_reads():
    assert find("neon").tools.locks("explain_sql_statement")
