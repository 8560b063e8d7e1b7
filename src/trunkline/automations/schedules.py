"""Validate cron schedules, compute their due times, and convert them to and from presets."""

import re
from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import islice
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError
from msgspec import Struct

from trunkline.errors import Problem
from trunkline.identity import accounts

WEEKDAYS = ("Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday")
LAST_DAY = "L"
LONGEST_CRON = 300
_ALIASES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
# For each cron field: its values in order, and the names that stand for them.
_CYCLES: tuple[tuple[range, dict[str, int]], ...] = (
    (range(60), {}),
    (range(24), {}),
    (range(1, 32), {}),
    (range(1, 13), {name: number for number, name in enumerate(_MONTHS, 1)}),
    (range(7), {name[:3].upper(): number for number, name in enumerate(WEEKDAYS)}),
)


MONTH_DAYS = (*map(str, range(1, 29)), LAST_DAY)  # the days that every month has


class Schedule(Struct, frozen=True, forbid_unknown_fields=True):
    cron: str
    time_zone: str = ""  # if left out, `checked` fills it in

    def after(self, moment: float) -> Iterator[float]:
        """Yield every due time later than `moment`, in order.

        Across a daylight-saving change, a schedule that covers all 24 hours follows elapsed time.
        Any other runs once per wall-clock time: at the first occurrence of a repeated time, and
        right after the jump for a skipped time.
        """
        zone = ZoneInfo(self.time_zone)
        start = datetime.fromtimestamp(moment, zone)
        times = CronSim(self.cron, start.replace(tzinfo=None))
        if len(times.hours) == 24:
            minutes, _, *days = self.cron.split()
            times = CronSim(" ".join([minutes, "*", *days]), start)
        for time in times:
            due = time.timestamp() if time.tzinfo else _first_passing(time, zone)
            if due > moment:
                yield (moment := due)

    def upcoming(self, now: float, count: int = 5) -> list[datetime]:
        zone = ZoneInfo(self.time_zone)
        return [datetime.fromtimestamp(due, zone) for due in islice(self.after(now), count)]

    @property
    def words(self) -> str:
        preset = Preset.of(self.cron)
        day = "the last day" if preset.day == LAST_DAY else f"day {preset.day}"
        return {
            "hourly": "Every hour",
            "daily": f"Every day at {preset.time}",
            "weekdays": f"Every weekday at {preset.time}",
            "weekly": f"Every {WEEKDAYS[preset.weekday]} at {preset.time}",
            "monthly": f"On {day} of every month at {preset.time}",
        }.get(preset.repeat) or CronSim(self.cron, datetime(2000, 1, 1)).explain()


class Preset(Struct, frozen=True):
    """A schedule as the task form shows it."""

    repeat: str = "weekdays"  # hourly, daily, weekdays, weekly, monthly; cron where none fits
    time: str = "09:00"
    weekday: int = 1
    day: str = "1"

    @classmethod
    def of(cls, cron: str) -> "Preset":
        if cron == _ALIASES["@hourly"]:
            return cls("hourly")
        if found := re.fullmatch(r"(\d+) (\d+) (\S+) \* (\S+)", cron):
            minute, hour, day, weekday = found.groups()
            time = f"{int(hour):02}:{int(minute):02}"
            if day == "*" and weekday in ("*", "1-5"):
                return cls("daily" if weekday == "*" else "weekdays", time)
            if day == "*" and weekday.isdecimal():
                return cls("weekly", time, weekday=int(weekday) % 7)
            if weekday == "*" and day in MONTH_DAYS:
                return cls("monthly", time, day=day)
        return cls("cron")

    def cron(self) -> str:
        if self.repeat == "hourly":
            return _ALIASES["@hourly"]
        days = {
            "daily": "* * *",
            "weekdays": "* * 1-5",
            "weekly": f"* * {self.weekday}",
            "monthly": f"{self.day} * *",
        }
        if self.repeat not in days:
            raise Problem(f"Choose hourly, {', '.join(days)} or cron.", field="repeat")
        time = re.fullmatch(r"([01]?[0-9]|2[0-3])[:.]([0-5][0-9])(:00)?", self.time.strip())
        if not time:
            raise Problem("Enter a time on the 24-hour clock, such as 09:30.", field="time")
        return f"{int(time[2])} {int(time[1])} {days[self.repeat]}"


def checked(schedule: Schedule, now: float, usual_zone: str = "UTC") -> Schedule:
    """Validate a schedule as it was typed, and return it as it is stored."""
    zone = accounts.clean_time_zone(schedule.time_zone.strip() or usual_zone)
    cron = re.sub(" ?, ?", ",", " ".join(schedule.cron.split()))
    cron = _ALIASES.get(cron.lower(), cron.upper())
    if len(parts := cron.split()) == 5 and len(cron) <= LONGEST_CRON:
        cron = " ".join(
            ",".join(_unwrapped(term, *cycle) for term in part.split(","))
            for part, cycle in zip(parts, _CYCLES, strict=True)
        )
    if len(parts) != 5 or len(cron) > LONGEST_CRON:
        raise Problem(
            "A cron expression has five parts: minute, hour, day of the month, month and day of "
            "the week. 30 9 * * 1-5 is 09:30 on weekdays.",
            field="cron",
        )
    clean = Schedule(cron, zone)
    try:
        next(clean.after(now))
    except CronSimError as error:
        raise Problem(f"That cron expression is not valid: {error}.", field="cron") from None
    except StopIteration:
        raise Problem("That cron expression never falls due.", field="cron") from None
    return clean


def _unwrapped(term: str, values: range, names: dict[str, int]) -> str:
    """Expand a wrapping range, such as SAT-SUN or 22-2, into a list, since cronsim rejects it."""
    found = re.fullmatch(r"(\w+)-(\w+)(?:/([1-9]\d?))?", term, re.ASCII)
    if found is None:
        return term
    numbers = names | {text: n for n in values for text in (str(n), f"{n:02}")}
    first, last = numbers.get(found[1]), numbers.get(found[2])
    if first is None or last is None or first <= last:
        return term
    wrapped = [*range(first, values.stop), *range(values.start, last + 1)][:: int(found[3] or 1)]
    spelling = {number: name for name, number in names.items() if found[1] in names}
    return ",".join(spelling.get(number, str(number)) for number in wrapped)


def _first_passing(time: datetime, zone: ZoneInfo) -> float:
    """Return when a wall-clock time first occurs, or the next minute that does if it is skipped."""
    while True:
        moment = time.replace(tzinfo=zone, fold=0).timestamp()
        if datetime.fromtimestamp(moment, zone).replace(tzinfo=None) == time:
            return moment
        time += timedelta(minutes=1)
