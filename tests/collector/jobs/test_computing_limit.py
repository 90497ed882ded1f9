"""What counts towards the limit on computing rows without the query tables."""

import logging

import pytest

from collector.jobs import computing_limit
from collector.jobs.computing_limit import TooMuchToComputeError
from collector.jobs.listing import list_jobs
from collector.jobs.selection import JobFilter
from collector.jobs.similar_runs import rows_if_quick
from spool.query import Query
from spool.records.times import DAY, HOUR
from tests.collector.jobs.generated_records import attempt, steady
from tests.collector.jobs.test_tables import Site
from tests.support import T0


@pytest.fixture
def site(root):
    site = Site(root)
    site.now += 10 * DAY
    site.take(*(attempt(job, 0, 600) for job in (1, 2, 3)))
    return site


def listed(site, limit, **times):
    archive = site.archive
    archive.max_records_to_compute = limit
    return len(list(list_jobs(archive, Query(**times))))


def test_samples_without_summaries_count_if_they_are_in_the_range(site):
    site.take(*steady("c1", 9, 5 * DAY, 5 * DAY + HOUR))
    assert listed(site, 10) == 4
    with pytest.raises(TooMuchToComputeError):
        listed(site, 8)
    assert listed(site, 3, end=T0 + DAY) == 3


def test_lifecycles_after_the_range_count_because_they_are_read(site):
    site.take(attempt(4, 5 * DAY, 5 * DAY + 600))
    with pytest.raises(TooMuchToComputeError):
        listed(site, 3, end=T0 + DAY)


def test_other_runs_are_left_out_of_a_report_until_there_are_tables(site, monkeypatch, caplog):
    def other_runs():
        return len(list(rows_if_quick(site.archive, Query(clusters=frozenset({"lab"})), JobFilter())))

    assert other_runs() == 3
    monkeypatch.setattr(computing_limit, "FEW_RECORDS", 2)
    with caplog.at_level(logging.INFO):
        assert other_runs() == 0
    assert "Other runs of this job are left out" in caplog.text
    site.collect()
    assert other_runs() == 3
