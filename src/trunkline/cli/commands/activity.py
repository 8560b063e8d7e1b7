"""Show the log of calls, newest first."""

import re
import sys
from datetime import UTC, datetime
from typing import Annotated, Any

import typer

from trunkline import activity as history
from trunkline.cli.output import AsJson, inert, show, timestamp
from trunkline.cli.running import with_core
from trunkline.core import Core
from trunkline.errors import Problem
from trunkline.identity import accounts
from trunkline.policy import Surface

COLUMNS = ("time", "person", "connector", "tool", "surface", "outcome", "reason", "duration_ms")
OUTCOMES = (*history.OUTCOMES, history.ANY_ERROR)
SECONDS_IN = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
Moment = Annotated[
    str | None, typer.Option(metavar="TIME", help="2h or 7d ago, or a date as 2027-01-31 (UTC).")
]

app = typer.Typer()


@app.command()
@with_core
async def activity(
    core: Core,
    person: Annotated[str | None, typer.Option(metavar="EMAIL")] = None,
    connector: Annotated[str | None, typer.Option(metavar="ID")] = None,
    tool: Annotated[str | None, typer.Option(metavar="NAME")] = None,
    surface: Annotated[Surface | None, typer.Option(case_sensitive=False)] = None,
    outcome: Annotated[str | None, typer.Option(help=f"One of: {', '.join(OUTCOMES)}.")] = None,
    since: Moment = None,
    until: Moment = None,
    limit: Annotated[int, typer.Option(min=1, max=100_000, help="The most to show.")] = 50,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print every match as CSV.")] = False,
    as_json: AsJson = False,
) -> None:
    wanted = history.Filter(
        person_id=person and (await core.db.read(accounts.by_email, person)).id,
        connector_id=connector,
        tool=tool,
        surface=surface,
        outcome=outcome,
        since=_moment(since, core.clock.now()),
        until=_moment(until, core.clock.now()),
    ).as_typed()
    if as_csv:
        async for text in history.as_csv(history.batches(core.db, wanted)):
            sys.stdout.write(inert(text))
        sys.stdout.flush()
    else:
        records = await core.db.read(history.recent, wanted, limit=limit)
        show(list(map(_row, records)), as_json, columns=COLUMNS, empty="No calls match.")


def _moment(text: str | None, now: float) -> float | None:
    if text is None:
        return None
    if ago := re.fullmatch(
        r"(\d{1,6}) ?([smhdw])(?:ec|in|our|ay|eek)?(?:ond|ute)?s?", text.lower()
    ):
        return now - int(ago[1]) * SECONDS_IN[ago[2]]
    try:
        moment = datetime.fromisoformat(text.strip())
    except ValueError:
        raise Problem(
            "Write a time as 30m, 2h or 7d, or as 2027-01-31 or 2027-01-31T09:00."
        ) from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _row(record: history.Record) -> dict[str, Any]:
    return {
        "time": timestamp(record.at),
        "person": record.person,
        "connector": record.connector_id,
        "tool": record.tool,
        "surface": record.surface,
        "client": record.client,
        "outcome": record.outcome,
        "reason": record.reason,
        "duration_ms": round(record.duration_ms),
        "argument_names": record.argument_names,
    }
