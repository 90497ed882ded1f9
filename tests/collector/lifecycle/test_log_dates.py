"""Dates without a year, and the hour that occurs twice."""

import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from collector.lifecycle.attempts import attempts_of_events
from collector.lifecycle.clock import Clock
from collector.lifecycle.logs import JobLogs
from spool.follow.format import FileChunk, LogFile
from spool.intake.read import IgnoredRejections
from spool.records.decode import decode
from spool.records.event import Event
from spool.records.times import DAY, LAST_SECOND, moment
from tests.collector.lifecycle.test_event_logs import classic, events, write_log
from tests.support import epoch

UTC = Clock.named("UTC")
OSLO = Clock.named("Europe/Oslo")
#: The dates in a log, when it was modified, and their years.
YEARS = {
    "an entry two months ahead": ("04/02 06/02 04/02", "2025-07-01", [2025, 2025, 2025]),
    "an entry ahead of the file": ("06/29 07/09 06/30", "2025-07-01", [2025, 2024, 2025]),
    "a long pause": ("01/02 12/20", "2025-12-21", [2025, 2025]),
    "New Year": ("12/31 01/01 12/31 01/01", "2026-01-01", [2025, 2026, 2025, 2026]),
    "a copy made a year after its middle": ("06/20 06/30 07/09", "2025-07-01", [2024, 2024, 2024]),
    "a leap day": ("02/28 02/29 03/01", "2024-03-02", [2024, 2024, 2024]),
    "a leap day in a later copy": ("12/31 02/28 02/29 02/28 03/01", "2026-06-01", [2023, 2024, 2024, 2024, 2024]),
    "more than a year": ("05/01 06/20 07/20 12/01 04/01 06/25", "2025-07-01", [2024] * 4 + [2025] * 2),
}


@pytest.mark.parametrize("name", YEARS)
def test_years(tmp_path, name):
    dates, modified, expected = YEARS[name]
    text = "".join(classic(6, 1, f"{date} 10:00:00", "Image size: 1") for date in dates.split())
    path = write_log(tmp_path, text, epoch(f"{modified}T12:00Z"))
    assert [event.time.year for event in events(path, clock=UTC)] == expected


def follow(times, form, clock):
    """Append an entry for each time and read the log after each. Return the times that were read."""
    data = context = b""
    records = []
    for job, seconds in enumerate(times):
        entry = classic(0, job, clock.local(seconds).strftime(form)).encode()
        log = LogFile("/log", 0, max(times[: job + 1]), lambda size, at, data=data: data[at : at + size])
        chunk = FileChunk(entry, len(data), 1, False)
        _, context = JobLogs("lab", clock).read(log, chunk, context, records.append, IgnoredRejections())
        data += entry
    return [decode(record.line, Event).time.timestamp() for record in records]


@given(st.lists(st.integers(-20 * DAY, 500 * DAY), max_size=8))
def test_a_followed_log_without_years_is_dated_correctly_as_it_grows(steps):
    times = list(itertools.accumulate(steps, initial=epoch("2023-12-31T23:00Z")))
    assert follow(times, "%m/%d %H:%M:%S", UTC) == times


@given(st.lists(st.integers(0, 5000), max_size=8), st.sampled_from(["%m/%d %H:%M:%S", "%Y-%m-%d %H:%M:%S"]))
def test_a_followed_log_is_dated_correctly_in_the_repeated_hour(steps, form):
    times = list(itertools.accumulate(steps, initial=epoch("2025-10-25T23:30Z")))
    assert follow(times, form, OSLO) == times


@given(st.lists(st.integers(0, 30 * DAY), min_size=1, max_size=10), st.integers(0, 300 * DAY))
def test_a_later_copy_keeps_its_entries_in_order_and_before_the_copy(steps, delay):
    times = list(itertools.accumulate(steps, initial=epoch("2025-03-01T00:00Z")))
    text = "".join(classic(0, 1, f"{moment(seconds):%m/%d %H:%M:%S}") for seconds in times)
    log = LogFile("/log", 0, times[-1] + delay, lambda size, at: b"")
    found, _ = JobLogs("lab", UTC).whole_file(log, text.encode(), IgnoredRejections())
    assert [event.time.timestamp() for event in found] == times


def test_the_last_valid_time_is_not_in_a_repeated_hour():
    assert Clock().other_pass(LAST_SECOND - 1) is OSLO.other_pass(LAST_SECOND - 1) is None


def job_log(start, end, seconds=None):
    table = f"\n\tPartitionable Resources :    Usage  Request Allocated\n\t   TimeExecute (s) : {seconds or '':>8}"
    stamps = [f"2025-10-26 {time}" for time in (start, start, end)]
    return classic(0, 1, stamps[0]) + classic(1, 1, stamps[1]) + classic(5, 1, stamps[2], f"Job terminated.{table}")


@pytest.mark.parametrize(
    ("start", "end", "seconds", "expected"),
    [
        ("02:10:00", "02:40:00", 1800, ("00:10", "00:40")),
        ("02:10:00", "02:40:00", 5400, ("00:10", "01:40")),
        ("01:30:00", "02:30:00", 7200, ("23:30", "01:30")),
        ("02:10:00", "03:10:00", 3600, ("01:10", "02:10")),
        ("02:40:00", "02:10:00", None, ("00:40", "01:10")),
    ],
)
def test_the_stated_length_of_a_run_decides_the_repeated_hour(tmp_path, start, end, seconds, expected):
    (attempt,) = attempts_of_events(events(write_log(tmp_path, job_log(start, end, seconds)), clock=OSLO), OSLO)
    assert (f"{attempt.start_time:%H:%M}", f"{attempt.end_time:%H:%M}") == expected


def test_another_log_of_the_job_decides_the_repeated_hour(tmp_path):
    local = write_log(tmp_path, job_log("02:10:00", "02:40:00"))
    in_utc = write_log(tmp_path, job_log("01:10:00Z", "01:40:00Z"), name="EventLog")
    (attempt,) = attempts_of_events(events(local, in_utc, clock=OSLO), OSLO)
    assert [f"{event.time:%H:%M}" for event in attempt.events] == ["01:10", "01:10", "01:40"]
