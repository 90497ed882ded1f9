"""The tables that have no revisions: `job_stats`, `job_usage` and `node_usage`."""

import pytest

from collector.api import Archive
from collector.sql import derived
from tests.collector.jobs.generated_records import GIB, attempt, sample, steady, steady_cgroup, take
from tests.support import T0, Jobspool, drop, iso

HOUR = 3600


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Node c1 has two revisions of its first hour, and c2 has only unsealed samples."""
    jobspool = Jobspool(tmp_path_factory.mktemp("derived"))
    for end in (600, 4200):
        readings = [*steady("c1", 7, 0, end, cores=2, gpu=[50]), *steady_cgroup("c1", 7, 0, end, cores=3)]
        take(jobspool, attempt(7, 0, end, revision=end), *readings)
        jobspool("summarise")
    drop(jobspool.root, "c2", "a.jsonl", *steady("c2", 8, 0, 60))
    return jobspool


def ask(site, query, **filters):
    return [tuple(row.values()) for row in Archive(site.root, site.config).sql(query, **filters)]


@pytest.mark.parametrize(
    ("options", "count"),
    [((), 2), (("--from", iso(T0 + HOUR)), 1), (("--to", iso(T0 + 1800)), 2), (("--cluster", "other"), 0)],
)
def test_job_stats_is_what_jobs_prints(site, options, count):
    rows = site.rows("sql", "FROM job_stats", *options)
    assert len(rows) == count
    assert [list(row.items()) for row in rows] == [list(row.items()) for row in site.rows("jobs", *options)]


def test_job_stats_is_computed_only_for_a_query_that_uses_it(site, monkeypatch):
    monkeypatch.setattr(derived, "list_jobs", lambda *_: 1 / 0)
    assert ask(site, "SELECT count(*) AS job_stats FROM attempts") == [(1,)]
    with pytest.raises(ZeroDivisionError):
        ask(site, "FROM job_stats")


def test_only_the_revision_that_counts_is_added_up(site):
    assert ask(site, "SELECT count(*), count(DISTINCT time) FROM usage") == [(3, 2)]
    columns = "node, job_id, user, samples, seconds, cpu_seconds, cgroup_cpu_seconds, peak_memory_kb, busy_gpus"
    assert ask(site, f"SELECT {columns} FROM job_usage ORDER BY node, time") == [
        ("c1", "7", "ann", 59, 3480, 2 * 3480, 3 * 3480, GIB, 0.5),
        ("c1", "7", "ann", 11, 660, 2 * 660, 3 * 660, GIB, 0.5),
        ("c2", "8", "ann", 1, 0, None, None, GIB, None),
    ]
    columns = "epoch(time), jobs, gpus, samples, cpu_seconds, peak_memory_kb"
    assert ask(site, f"SELECT {columns} FROM node_usage", node="c1", start=iso(T0 + HOUR + 60)) == [
        (T0 + HOUR, 1, 1, 11, 2 * 660, None)
    ]
    assert ask(site, "SELECT node FROM node_usage", node="c2") == [("c2",)]


def test_the_samples_of_an_hour_are_those_that_its_record_lists(site):
    query = "SELECT len(sample_times), len(cgroup_times) FROM usage WHERE node = 'c1' ORDER BY time DESC LIMIT 1"
    assert ask(site, query) == [(11, 11)]
    query = "SELECT samples, cgroup_samples FROM job_usage WHERE node = 'c1' ORDER BY time DESC LIMIT 1"
    assert ask(site, query) == [(11, 11)]


def test_a_raw_series_has_its_job_and_revision(site):
    query = """
        SELECT job_id, list_sum(cpu_seconds), first_cpu_seconds, last_cpu_seconds, len(util_percent) = len(ends)
        FROM usage_jobs_processes JOIN usage_jobs_processes_gpus USING (cluster, time, node, revision, job_id, ends)
        ORDER BY time, revision LIMIT 1
    """
    assert ask(site, query) == [(7, 1080, 120, 1200, True)]


def test_each_reboot_is_counted_once_also_after_an_outage(jobspool):
    # The minute of each sample, with that of its boot. The node is down in hours 1, 2 and 5, and its agent in hour 8.
    boots = {10: -900, 190: 185, 270: 185, 365: 358, 380: 375, 425: 375, 545: 375}
    take(jobspool, *(sample("c1", 60 * minute, {}, boot=T0 + 60 * boot) for minute, boot in boots.items()))
    query = f"SELECT (epoch(time) - {T0}) / 3600, reboots FROM node_usage WHERE reboots > 0 ORDER BY time"
    assert ask(jobspool, query) == [(3, 1), (6, 2)]
    assert ask(jobspool, query, start=iso(T0 + 4 * HOUR)) == [(6, 2)]
