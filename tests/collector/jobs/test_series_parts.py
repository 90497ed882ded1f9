"""Dividing the bins of a series into readings."""

import pytest

from collector.jobs.series_parts import reading_times, with_a_bin_for_each_reading
from spool.records.usage import CgroupSeries


def test_the_readings_of_a_bin_are_evenly_spaced():
    assert reading_times(0, 180, 3) == [60, 120, 180]
    assert reading_times(60, 60, 1) == [60]
    assert reading_times(0, 3600, 3600) == list(range(1, 3601))


@pytest.mark.parametrize(("start", "wanted"), [(60, 1), (0, 601), (-(10**9), 36_001)])
def test_a_bin_that_claims_millions_of_readings_has_ten_a_second(start, wanted):
    times = reading_times(start, 60, 10**7)
    assert (len(times), times[-1]) == (wanted, 60)


def test_dividing_a_bin_that_claims_millions_of_readings_keeps_its_cpu_time():
    series = CgroupSeries(
        start=0, ends=[60, 120], readings=[1, 10**7], first=None, last=None, cpu_seconds=[5, 30], memory_kb=[1, 2]
    )
    divided = with_a_bin_for_each_reading(series)
    assert len(divided.ends) == len(divided.cpu_seconds) == len(divided.memory_kb) == 602
    assert sum(divided.cpu_seconds) == pytest.approx(35)
