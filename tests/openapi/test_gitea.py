"""A real Gitea, through nothing but its own Swagger document."""

import base64

import httpx2
import pytest

from trunkline.calls import Answer, NeedsApproval, inbox
from trunkline.errors import Problem

PDF = b"%PDF-1.4\n" + bytes(range(256))


@pytest.mark.timeout(600)  # the first run installs Gitea
@pytest.mark.parametrize("database_kind", ["sqlite"])
async def test_two_people_read_file_an_issue_and_download(gitea, world, core, ana, ben):
    tokens = {name: gitea.add_person(name) for name in ("ana", "ben")}
    base = gitea.origin + "/api/v1"
    own = httpx2.Client(
        base_url=base,
        headers={"Authorization": f"token {tokens['ben']}"},
        trust_env=False,
        timeout=60,
    )
    own.post("/user/repos", json={"name": "notes", "private": True}).raise_for_status()
    file = {"content": base64.b64encode(PDF).decode()}
    own.post("/repos/ben/notes/contents/docs/plan.pdf", json=file).raise_for_status()

    await world.connector(
        "gitea",
        base,
        openapi=gitea.origin + "/swagger.v1.json",
        auth={"kind": "token"},
        operations={"tags": ["issue", "user"], "names": ["repoGetRawFile"]},
    )
    with pytest.raises(Problem) as refused:
        await core.linker.connect_token(ana.id, "gitea", "0" * 40)
    assert refused.value.field == "token"
    for person, name in ((ana, "ana"), (ben, "ben")):
        await core.linker.connect_token(person.id, "gitea", tokens[name])
        me = await world.call(person, "gitea__userGetCurrent")
        assert me.result["structuredContent"]["login"] == name

    repo = {"owner": "ben", "repo": "notes"}
    assert (await world.call(ana, "gitea__issueListIssues", repo)).result["isError"]

    await world.tool("gitea", "issueCreateIssue", enabled=True)
    new_issue = repo | {"body": {"title": "Water the plants"}}
    asked = await world.call(ben, "gitea__issueCreateIssue", new_issue)
    assert isinstance(asked, NeedsApproval)
    assert own.get("/repos/ben/notes/issues").json() == []
    await world.db.write(inbox.approve, asked.id, ben.id)
    assert isinstance(await world.call(ben, "gitea__issueCreateIssue", new_issue), Answer)
    listed = await world.call(ben, "gitea__issueListIssues", repo)
    issues = listed.result["structuredContent"]["result"]
    assert [(i["title"], i["user"]["login"]) for i in issues] == [("Water the plants", "ben")]

    download = await world.call(ben, "gitea__repoGetRawFile", repo | {"filepath": "docs/plan.pdf"})
    assert base64.b64decode(download.result["content"][1]["resource"]["blob"]) == PDF
    own.close()
