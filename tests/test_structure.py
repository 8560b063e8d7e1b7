"""The source stays small enough to study: few files on a call's path, none huge, few scraps."""

import sys
from pathlib import Path

import pytest

import trunkline
from tests.support.calls import call_tool
from trunkline.calls import context, sending
from trunkline.gateway import cancellation

SOURCE = Path(trunkline.__file__).parent
LENGTHS = {path: len(path.read_text("utf-8").splitlines()) for path in SOURCE.rglob("*.py")}


def test_no_file_is_huge_and_few_are_scraps():
    assert [path for path, lines in LENGTHS.items() if lines > 600] == []
    assert sum(lines < 40 for lines in LENGTHS.values()) <= len(LENGTHS) / 10


@pytest.mark.parametrize("database_kind", ["sqlite"])
async def test_a_warm_read_runs_through_at_most_thirty_files(
    world, base_url, start_desk, monkeypatch
):
    monkeypatch.setattr(sending, "AUTHORIZED_SECONDS", 1e9)  # profiling makes the call a slow one
    monkeypatch.setattr(cancellation, "WATCH_AFTER", 1e9)
    monkeypatch.setattr(context, "FRESH_SECONDS", 1e9)
    monkeypatch.setattr("trunkline.egress.client.FRESH_SECONDS", 1e9)  # or it connects anew
    desk = await start_desk({"key": "everyone"}, legacy=True)
    await world.connector("desk", desk.url, auth={"kind": "shared", "bearer": "key"})
    token, touched = await world.token(await world.person()), set()
    for _ in range(3):
        await call_tool(base_url, token, "desk__echo", text="warming up")
    sys.setprofile(lambda frame, *_: touched.add(frame.f_code.co_filename))
    try:
        result = await call_tool(base_url, token, "desk__echo", text="hello")
    finally:
        sys.setprofile(None)
    assert result["content"][0]["text"] == "hello"
    # Templates are compiled in the background after a start.
    ours = {p for p in LENGTHS if str(p) in touched and "web" not in p.relative_to(SOURCE).parts}
    assert SOURCE / "calls" / "pipeline.py" in ours
    assert len(ours) <= 30, sorted(str(path.relative_to(SOURCE)) for path in ours)
