"""The start of a range of whole days is the same all day."""

from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from collector.usage.ranges import START_OF_ALL_TIME, midnight_of

OSLO = ZoneInfo("Europe/Oslo")


@pytest.mark.parametrize(("month", "day"), [(3, 29), (3, 30), (10, 25), (10, 26)])
def test_a_change_of_the_clocks_does_not_move_the_start(month, day):
    for hour in range(24):
        now = datetime(2026, month, day, hour, 30, tzinfo=OSLO).timestamp()
        assert midnight_of("7d", now, OSLO) == datetime(2026, month, day - 7, tzinfo=OSLO).timestamp()


def test_a_start_before_1970_is_all_time():
    assert midnight_of("99y", 2e9, OSLO) == midnight_of("all", 2e9, OSLO) == START_OF_ALL_TIME
