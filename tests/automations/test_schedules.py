from datetime import datetime
from itertools import islice, pairwise
from zoneinfo import ZoneInfo

import pytest

from trunkline.automations.schedules import Preset, Schedule, checked
from trunkline.errors import Problem

CHANGES = [  # the midnight before each
    ("Europe/Berlin", "2027-03-28"),
    ("Europe/Berlin", "2027-10-31"),
    ("America/New_York", "2027-03-14"),
    ("America/New_York", "2027-11-07"),
    ("America/Santiago", "2027-04-03"),
    ("America/Santiago", "2027-09-04"),
    ("Australia/Lord_Howe", "2027-04-04"),
    ("Australia/Lord_Howe", "2027-10-03"),
]


def due_times(cron, zone, start, count):
    """Each found afresh from the one before, as the scheduler does."""
    moment, times = datetime.fromisoformat(start).replace(tzinfo=ZoneInfo(zone)).timestamp(), []
    for _ in range(count):
        times.append(moment := next(Schedule(cron, zone).after(moment + 0.4)))
    return times


def clock_faces(cron, start, count):
    times = due_times(cron, "Europe/Berlin", start, count)
    return [f"{datetime.fromtimestamp(t, ZoneInfo('Europe/Berlin')):%d %H:%M %Z}" for t in times]


def test_a_time_that_spring_leaves_out_runs_as_the_clocks_jump():
    expected = ["27 02:30 CET", "28 03:00 CEST", "29 02:30 CEST"]
    assert clock_faces("30 2 * * *", "2027-03-27", 3) == expected
    assert clock_faces("0 */2 * * *", "2027-03-28", 2) == ["28 03:00 CEST", "28 04:00 CEST"]


def test_a_time_that_autumn_repeats_runs_once():
    expected = ["30 02:30 CEST", "31 02:30 CEST", "01 02:30 CET"]
    assert clock_faces("30 2 * * *", "2027-10-30", 3) == expected
    assert clock_faces("0 */2 * * *", "2027-10-31", 2) == ["31 02:00 CEST", "31 04:00 CET"]


def test_planning_inside_the_repeated_hour_does_not_go_back():
    second_passing = datetime(2027, 10, 31, 2, 10, fold=1, tzinfo=ZoneInfo("Europe/Berlin"))
    due = next(Schedule("30 2 * * *", "Europe/Berlin").after(second_passing.timestamp()))
    assert due == datetime(2027, 11, 1, 2, 30, tzinfo=ZoneInfo("Europe/Berlin")).timestamp()


@pytest.mark.parametrize(("zone", "day"), CHANGES)
@pytest.mark.parametrize(("cron", "gap"), [("*/15 * * * *", 900), ("0,30 0-23 * * *", 1800)])
def test_a_schedule_within_the_hour_keeps_its_pace_through_a_change(zone, day, cron, gap):
    times = due_times(cron, zone, day, 120)
    assert {later - earlier for earlier, later in pairwise(times)} == {gap}
    assert list(islice(Schedule(cron, zone).after(times[0]), 119)) == times[1:]


@pytest.mark.parametrize(("zone", "day"), CHANGES)
@pytest.mark.parametrize("hour", [0, 1, 2, 3, 23])
def test_a_daily_schedule_runs_once_each_day_through_a_change(zone, day, hour):
    times = due_times(f"15 {hour} * * *", zone, day, 4)
    days = [datetime.fromtimestamp(time, ZoneInfo(zone)).toordinal() for time in times]
    assert days == list(range(days[0], days[0] + 4))
    assert days[0] == datetime.fromisoformat(day).toordinal()


@pytest.mark.parametrize(
    ("preset", "words"),
    [
        (Preset("hourly"), "Every hour"),
        (Preset("daily", "07:05"), "Every day at 07:05"),
        (Preset("weekdays", "18:30"), "Every weekday at 18:30"),
        (Preset("weekly", "09:00", weekday=0), "Every Sunday at 09:00"),
        (Preset("monthly", "09:00", day="L"), "On the last day of every month at 09:00"),
    ],
)
def test_a_preset_is_recognised_in_its_cron(preset, words):
    schedule = checked(Schedule(preset.cron()), 0)
    assert (Preset.of(schedule.cron), schedule.words) == (preset, words)


def test_a_schedule_may_be_typed_loosely():
    typed = Schedule(" 0  9\t* * mon, fri ", " america/new york")
    assert checked(typed, 0) == Schedule("0 9 * * MON,FRI", "America/New_York")
    assert checked(Schedule("@Daily"), 0).cron == "0 0 * * *"


@pytest.mark.parametrize(
    ("cron", "zone", "says"),
    [
        ("* * * * * *", "UTC", "five parts"),
        ("", "UTC", "five parts"),
        ("61 * * * *", "UTC", "Bad minute"),
        ("*/0 * * * *", "UTC", "Bad minute"),
        ("0 0 30 2 *", "UTC", "Bad day"),
        ("0 0 */30 2 1#5", "UTC", "never"),
        ("0 0 * * *", "../etc/passwd", "time zone"),
    ],
)
def test_a_bad_schedule_is_explained(cron, zone, says):
    with pytest.raises(Problem, match=says):
        checked(Schedule(cron, zone), 0)


@pytest.mark.parametrize(
    ("typed", "stored"),
    [
        ("0 9 * * sat-sun", "0 9 * * SAT,SUN"),
        ("0 9 * * 5-1,3", "0 9 * * 5,6,0,1,3"),
        ("0 22-04/2 * NOV-FEB MON-FRI", "0 22,0,2,4 * NOV,DEC,JAN,FEB MON-FRI"),
    ],
)
def test_a_range_may_wrap_round(typed, stored):
    schedule = checked(Schedule(typed), 0)
    assert (schedule.cron, bool(schedule.words)) == (stored, True)
