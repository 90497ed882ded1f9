from hypothesis import given
from hypothesis import strategies as st

from collector.archive.gaps import estimate_interval, gaps_between
from collector.health.streaks import Schedule, streaks_of
from collector.jobs.timeline import SampleTimeline

MINUTES = 100


def gaps_in(times, reports, end):
    streaks = streaks_of(times, min(interval for _, interval in reports))
    return gaps_between(Schedule(reports, streaks, 1).stretches(), 0, end)


@given(st.sets(st.integers(0, MINUTES - 1)), st.randoms())
def test_jitter_makes_no_gap_and_hides_none(lost, random):
    times = [minute * 60 + random.uniform(0, 12) for minute in range(MINUTES) if minute not in lost]
    missing = [gap.missing_samples(60) for gap in gaps_in(times, [(0, 60)], MINUTES * 60)]
    found = [int((due.first + due.interval * n) // 60) for due in missing for n in range(due.total)]
    assert found == sorted(lost)


@given(st.sets(st.integers(1, MINUTES - 2)))
def test_each_missing_sample_costs_a_job_one_interval(lost):
    timeline = SampleTimeline("c1", 300)
    timeline.reported_interval = 60
    for minute in sorted(set(range(MINUTES)) - lost):
        timeline.add(minute * 60)
    timeline.update_stretches(final=True)
    assert sum(end - start for start, end in timeline.gaps(0, (MINUTES - 1) * 60)) == 60 * len(lost)


def test_a_gap_is_found_after_the_interval_was_shortened():
    times = [0, 300, 600, 660, 720, 900, 960]
    gaps = gaps_in(times, [(600, 300), (960, 60)], 960)
    assert [(gap.start, gap.end) for gap in gaps] == [(720, 900)]


def test_extra_samples_and_gaps_do_not_change_the_estimated_interval():
    assert estimate_interval([0, 60, 61, 62, 120, 180, 240, 900, 960]) == 60
    assert estimate_interval([5, 5]) is None
