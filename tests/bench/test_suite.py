"""The suite's verdicts, and the made-up company that pages are timed with."""

from contextlib import nullcontext
from types import SimpleNamespace

import httpx2
import pytest
from sqlalchemy import select

from bench import company, forms, pages, peers, routes, scripts, search_prior
from bench.__main__ import parse, run_all
from bench.browser import FLASH, Browser
from bench.load import Sample
from bench.plan import Plan
from bench.processes import BenchError
from bench.report import Row, Target
from bench.stopwatch import Route, Stopwatch
from bench.turns import growth
from trunkline import activity
from trunkline.activity.tables import activity_hours, activity_rolled
from trunkline.core import open_core


def scoring(result):
    return lambda plan: [Row("Speed", {"ours": 1234.5}, Target("at least", 6), result)]


def breaking(plan):
    yield from scoring(7)(plan)
    raise BenchError("A reply was wrong.")


@pytest.mark.parametrize(
    ("first", "status", "line"),
    [
        (scoring(7), 0, "| a | Speed | ours: 1,234 | 7× | at least 6× | met |"),
        (scoring(None), 0, "| a | Speed | ours: 1,234 |  | at least 6× | not measured |"),
        (scoring(5), 1, "| a | Speed | ours: 1,234 | 5× | at least 6× | missed |"),
        (breaking, 2, "| met |\n| a | A reply was wrong. |  |  |  | failed |"),
    ],
)
def test_the_suite_goes_on_and_reports_its_worst_outcome(first, status, line, tmp_path):
    assert run_all({"a": first, "b": scoring(9)}, Plan(), tmp_path) == status
    summary = (tmp_path / "summary.md").read_text("utf-8")
    assert f"{line}\n| b | Speed | ours: 1,234 | 9× | at least 6× | met |" in summary


@pytest.mark.parametrize("arguments", [["gatewya"], ["--rounds", "0"], ["--data", "no-folder"]])
def test_a_wrong_option_stops_the_suite_before_it_starts(arguments):
    with pytest.raises(SystemExit, match="2"):
        parse(arguments)


@pytest.mark.parametrize("figure", ["per_second", "median_ms"])
@pytest.mark.parametrize(("ms", "verdict"), [(10, "met"), (14, "missed")])
def test_ten_times_the_job_may_take_ten_times_as_long(ms, verdict, figure):
    samples = {"usual": Sample(1, 1000, 1, 1), "larger": Sample(1, 1000 / ms, ms, 1)}
    assert growth("", samples, 10, figure).verdict == verdict


def test_a_job_passes_only_with_the_right_answer_and_changes(monkeypatch):
    closing = next(job for job in scripts.LARGE if job.changes)
    careless = closing._replace(script=closing.script.replace("await asyncio.gather", "# "))
    monkeypatch.setattr(scripts, "LARGE", [closing])
    monkeypatch.setattr(scripts, "OTHERS", "few")
    monkeypatch.setattr(scripts, "SMALL", [careless._replace(request="Careless")])
    with pytest.raises(BenchError, match=r"“Careless”, by script, .* changed \[\]"):
        list(scripts.savings(Plan()))


def test_the_simulated_prior_moves_tools_only_when_it_has_strength():
    """Twenty tools are always found in the same order, and each is the answer to one query."""
    gold, found = [{n} for n in range(20)], [list(range(20))] * 20
    skewed, _ = search_prior.rows("", ["server"] * 20, gold, found)
    assert skewed.figures["none"] < skewed.figures["mild"] < skewed.figures["strong"]


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
async def small_company(request):
    with Plan(postgres=request.param == "postgres").installation() as installation:
        yield installation, await company.fill(installation, 250)


async def test_the_company_has_something_to_show_at_every_address(small_company):
    installation, filled = small_company
    with installation.just_started() as server:
        rows = [pages.measure(server, at, filled.ids, 1) for at in pages.addresses(filled)]
        assert len(rows) > len(filled.pages) > 0
        with pytest.raises(BenchError, match="/tasks/none answered 404"):
            pages.measure(server, "/tasks/none", filled.ids, 1)


@pytest.mark.timeout(900)
async def test_every_form_and_rest_route_is_timed_as_it_succeeds():
    """Either raises if a request is refused, or if a route is neither timed nor left out."""
    with Plan().installation() as installation:
        async with peers.serving(await company.fill(installation, 250)) as world:
            for benchmark in (forms, routes):
                rows = await benchmark.measure(world, 0)
                assert len(rows) > 100
                assert all(row.figures["CPU ms"] > 0 for row in rows)


def test_a_route_that_is_not_timed_is_named():
    table = [Route("POST", "/a/{id}", "a"), Route("POST", "/b/{id}", "a"), Route("POST", "/c", "c")]
    watch = Stopwatch(None, table)
    watch.request("POST", "/a/1?x=y")
    watch.check_nothing_is_missed(["POST /c"])
    with pytest.raises(BenchError, match=r"not timed: POST /c$"):
        watch.check_nothing_is_missed()
    with pytest.raises(BenchError, match=r"no longer left out: POST /b/\{id\}$"):
        watch.check_nothing_is_missed(["POST /c", "POST /b/{id}"])


@pytest.mark.parametrize(
    ("status", "headers", "says"),
    [
        (422, {}, "answered 422"),
        (303, {"location": "/signin?next=/"}, "asked to sign in"),
        (303, {"location": "/", "set-cookie": f"{FLASH}=WyJObyIsICJ3YXJuIl0.x"}, "warned: No"),
    ],
)
async def test_a_form_that_is_refused_is_not_timed_as_a_success(status, headers, says):
    transport = httpx2.MockTransport(lambda _: httpx2.Response(status, headers=headers))
    async with httpx2.AsyncClient(transport=transport, base_url="http://127.0.0.1") as http:
        browser = Browser(http, SimpleNamespace(request=lambda *_: nullcontext()))
        browser.page = '<form method="post" action="/save"></form>'
        with pytest.raises(BenchError, match=says):
            await browser.submit("/save")


async def test_the_companys_copied_sums_are_what_trunkline_itself_would_make(small_company):
    def sums(tx):
        last_copied = 250 * company.calls.CALLS_A_PERSON
        copied = select(activity_hours).where(activity_hours.c.last_id <= last_copied)
        return set(map(tuple, tx.all(copied)))

    def forget(tx):
        tx.execute(activity_hours.delete())
        tx.execute(activity_rolled.delete())

    async with open_core(small_company[0].where) as core:
        copied = await core.db.read(sums)
        await core.db.write(forget)
        await activity.roll_up(core.db)
        assert copied
        assert await core.db.read(sums) == copied
