from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from collector.times import parse_time, parse_zone
from tests.support import epoch, iso

#: In Oslo it is already 1 April, and summer time.
NOW = epoch("2026-03-31T23:30:00Z")
OSLO = parse_zone("Europe/Oslo")


@pytest.mark.parametrize(
    ("text", "in_utc", "in_oslo"),
    [
        ("07:15", "2026-03-31T07:15:00Z", "2026-04-01T05:15:00Z"),
        ("7:15:30", "2026-03-31T07:15:30Z", "2026-04-01T05:15:30Z"),
        ("today", "2026-03-31T00:00:00Z", "2026-03-31T22:00:00Z"),
        ("Yesterday", "2026-03-30T00:00:00Z", "2026-03-30T22:00:00Z"),
        ("2026-11", "2026-11-01T00:00:00Z", "2026-10-31T23:00:00Z"),
        ("2026-03-01", "2026-03-01T00:00:00Z", "2026-02-28T23:00:00Z"),
        ("20260301", "2026-03-01T00:00:00Z", "2026-02-28T23:00:00Z"),
        ("2026-03-01 07:15", "2026-03-01T07:15:00Z", "2026-03-01T06:15:00Z"),
        ("2026-03-01t07:15z", "2026-03-01T07:15:00Z", "2026-03-01T07:15:00Z"),
        ("2026-03-01T07:15-08:00", "2026-03-01T15:15:00Z", "2026-03-01T15:15:00Z"),
        ("1mo", "2026-02-28T23:30:00Z", "2026-03-01T00:30:00Z"),
        ("6mo", "2025-09-30T23:30:00Z", "2025-09-30T23:30:00Z"),
    ],
)
def test_a_time_without_a_zone_is_in_the_given_one(text, in_utc, in_oslo):
    assert (iso(parse_time(text, now=NOW)), iso(parse_time(text, OSLO, NOW))) == (in_utc, in_oslo)


@pytest.mark.parametrize(
    ("text", "seconds_ago"),
    [
        ("now", 0),
        ("90m", 5400),
        ("1.5h ago", 5400),
        ("2 days ago", 2 * 86400),
        ("now-1hour", 3600),
        ("now-2weeks", 14 * 86400),
        ("now-30", 30),
        ("now+5minutes", -300),
        ("500ms", 0.5),
        ("1y", 365 * 86400),
    ],
)
def test_a_relative_time(text, seconds_ago):
    assert parse_time(text, OSLO, NOW) == NOW - seconds_ago


@pytest.mark.parametrize("text", ["", "30", "6M", "25:00", "2026-13", "1.5mo", "99999999mo", "soon"])
def test_an_invalid_time_gets_examples(text):
    with pytest.raises(ValueError, match=r"^Invalid time .* Use 2026-03-01T07:15"):
        parse_time(text)


@given(st.datetimes(datetime(1970, 1, 2), datetime(9999, 1, 1), timezones=st.just(UTC)))  # noqa: DTZ001
def test_a_time_with_a_zone_means_the_same_everywhere(moment):
    assert parse_time(moment.isoformat(), OSLO) == moment.timestamp()


@given(st.text("0123456789:-+.TZ hmoynw"))
def test_any_text_gives_a_time_or_the_message(text):
    try:
        assert isinstance(parse_time(text, OSLO, NOW), float)
    except ValueError as error:
        assert str(error).startswith("Invalid time")
