"""The query tables give the same rows as the archive itself, and those are the cluster's known totals."""

import logging
import math
import os
import random
import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from collector.archive.reader import Archive
from collector.jobs.listing import Listing, list_jobs
from collector.jobs.many_jobs import computed_rows
from collector.jobs.periods import Calendar
from collector.jobs.selection import JobFilter
from collector.jobs.sums import Sums
from collector.jobs.tables import update
from collector.jobs.tables.update import update_tables
from collector.jobs.totals import totals, totals_of
from collector.summaries import published
from collector.summaries.derive import update_summaries
from spool.archive.prune import Retention, prune
from spool.batch import deliver
from spool.control import stop_when
from spool.merge.importing import import_records
from spool.merge.merge import merge
from spool.query import Query
from spool.records.check import Checker
from spool.report import Report
from spool.store import Store
from tests.collector.jobs.generated_records import attempt, slurm_nodes, steady, take
from tests.collector.jobs.known_cluster import CPUS_PER_NODE, KnownCluster
from tests.support import T0, envelope, iso, line_of, need_root, parts


class Site:
    """A collector whose clock the test sets."""

    def __init__(self, root):
        self.root, self.store, self.now = root, Store.at(root), T0

    @property
    def archive(self):
        return Archive(self.store, "lab", now=self.now)

    def spool(self, producer, lines):
        deliver(self.store.spool, producer, map(Checker("lab").check, lines))

    def take(self, *lines):
        path = self.root.with_name("input.jsonl")
        path.write_bytes(b"\n".join(lines))
        import_records(self.store, "lab", self.now, [path])

    def collect(self, flush=False, in_any_case=True):
        merge(self.store, "lab", self.now, flush=flush, grace_seconds=120)
        update_summaries(self.archive, Report())
        return update_tables(self.archive, Report(), in_any_case=in_any_case)

    def rows(self, start=None, end=None):
        query = Query(start=0 if start is None else T0 + start, end=math.inf if end is None else T0 + end)
        return list(list_jobs(self.archive, query))

    @contextmanager
    def without_tables(self):
        tables = published.directory_of(self.store)
        moved = tables.rename(tables.with_name("moved"))
        yield
        moved.rename(tables)

    def assert_tables_are_right(self, *ranges):
        for start, end in ((None, None), *ranges):
            rows = self.rows(start, end)
            with self.without_tables():
                assert rows == self.rows(start, end)


@pytest.fixture
def site(root):
    return Site(root)


@pytest.fixture
def large_site(site, monkeypatch):
    """Readers trust the tables of a large site between two passes, so their rows come from nothing else."""
    monkeypatch.setattr(update, "_FEW_JOBS", -1)
    return site


def collected(site, cluster, rng, after_each_pass=lambda: None):
    lines = cluster.lines()
    while lines:
        site.now += rng.choice([300, 900, 2400])
        arrived = [line for line in lines if T0 + line.arrival <= site.now]
        lines = lines[len(arrived) :]
        for producer in {line.producer for line in arrived}:
            site.spool(producer, [line.text for line in arrived if line.producer == producer])
        site.collect()
        after_each_pass()
    site.collect(flush=True)


def known_rows(cluster, rows):
    by_key = {(one.job, one.number if one.is_scheduled else None): one for one in cluster.attempts}
    return [(by_key[int(row.job_id), row.attempt], row) for row in rows]


def assert_known_totals(site, cluster):
    rows = known_rows(cluster, site.rows())
    assert len(rows) == len(cluster.attempts)
    for one, row in rows:
        assert row.cpu_seconds == one.used_seconds()
        assert row.peak_memory_kb == len(one.nodes) * ((1 << 20) + 1000 * (one.end - one.start))
        if one.is_scheduled and one.gpu_percent is not None:
            assert row.gpu_efficiency == one.gpu_percent / 100
    for start, end, tolerance in ((60, 180, 0), (120, 300, 0), (73, 240, 0.01), (17, 41, 0.01)):
        rows = known_rows(cluster, site.rows(60 * start, 60 * end))
        scheduled = [one for one in cluster.attempts if one.is_scheduled and one.start < end and start < one.end]
        assert [one for one, _ in rows if one.is_scheduled] == sorted(scheduled, key=lambda one: (one.start, one.job))
        for one, row in rows:
            # The start of a job that only samples show is unknown, so its first minute counts at its first sample.
            if one.is_scheduled or one.start + 1 not in (start, end):
                assert row.used_core_hours == pytest.approx(one.used_seconds(start, end) / 3600, tolerance, 2e-4)
            if one.is_scheduled:
                held_minutes = min(one.end, end) - max(one.start, start)
                assert row.core_hours == pytest.approx(CPUS_PER_NODE * len(one.nodes) * held_minutes / 60, abs=1e-4)


@pytest.mark.parametrize("seed", range(5))
def test_after_every_pass_the_tables_equal_the_archive(large_site, seed):
    cluster, rng = KnownCluster(seed), random.Random(seed)

    def compare():
        start = rng.randrange(int(large_site.now - T0))
        large_site.assert_tables_are_right((start, start + rng.choice([600, 3600, 20000])))

    collected(large_site, cluster, rng, compare)
    assert_known_totals(large_site, cluster)


@pytest.mark.parametrize("seed", range(10, 14))
def test_answers_are_the_same_from_samples_from_summaries_and_after_pruning(site, seed):
    cluster = KnownCluster(seed)
    site.now += 10 * 86400
    site.take(*(line.text for line in cluster.lines()))
    assert_known_totals(site, cluster)
    ranges = [(None, None), (3600, 10800), (1000, 9000)]
    from_samples = [site.rows(*times) for times in ranges]
    site.collect()
    assert [site.rows(*times) for times in ranges] == from_samples
    assert prune(site.store, Retention({"sample": 1, "cgroup": 1}), site.now, Report(), dry_run=False)
    for change in (lambda: None, site.collect, lambda: shutil.rmtree(site.store.state.path), site.collect):
        change()
        assert [site.rows(*times) for times in ranges] == from_samples


def stop_after(count):
    """Ask the work to stop when it has asked this many times."""
    checks = iter(range(count))
    return stop_when(lambda: next(checks, None) is None)


def test_a_pass_that_is_stopped_at_any_point_is_continued(large_site, monkeypatch):
    monkeypatch.setattr(update, "_JOBS_PER_BATCH", 3)
    site, cluster = large_site, KnownCluster(3)
    site.now += 86400
    site.take(*(line.text for line in cluster.lines()))
    expected, passes = site.rows(), 0
    while not published.directory_of(site.store).joinpath("catalog").exists():
        with stop_after(6):
            update_summaries(site.archive, Report())
        with stop_after(4):
            update_tables(site.archive, Report(), in_any_case=True)
        passes += 1
        assert site.rows() == expected and passes < 200
    assert passes > 5


def test_totals_equal_the_sums_of_the_rows(large_site):
    site = large_site
    site.now += 86400
    site.take(*(line.text for line in KnownCluster(4, hours=12).lines()))
    site.collect()
    filters = [JobFilter(), JobFilter({"account": ["*1", "*2"], "user": []}), JobFilter(max_cpu_efficiency=0.5)]
    for query in (Query(), Query(start=T0 + 5000, end=T0 + 40000)):
        for job_filter in filters:
            rows = list(filter(job_filter.matches, list_jobs(site.archive, query)))
            assert rows and list(list_jobs(site.archive, query, job_filter)) == rows
            sums = Sums(Calendar(query), ["account"])
            Listing(site.archive, query, job_filter).add_to(sums)
            assert [total for total, _ in totals_of(sums)] == totals(rows, "account")


def test_what_the_collector_has_not_seen_is_computed_from_the_archive(large_site, caplog):
    site, day = large_site, 86400
    site.now += 9 * day
    site.take(attempt(1, 0, 600), attempt(2, 3 * day, None), attempt(3, 4 * day, 4 * day + 600))
    site.collect()
    site.take(
        attempt(2, 3 * day, 6 * day, revision=1), attempt(4, 6 * day, 7 * day), *steady("c1", 3, 4 * day, 4 * day + 600)
    )
    with caplog.at_level(logging.INFO):
        rows = site.rows()
    assert [(row.job_id, row.outcome, row.samples) for row in rows] == [
        ("1", "succeeded", 0),
        ("2", "succeeded", 0),
        ("3", "succeeded", 10),
        ("4", "succeeded", 0),
    ]
    assert "are out of date, so this is slow" in caplog.text
    site.assert_tables_are_right((0, 3 * day + 100), (5 * day, 8 * day))


def test_the_spool_counts_as_of_the_last_pass_until_the_collector_has_stopped(large_site):
    site = large_site
    site.now += 700
    site.spool("c1", [attempt(1, 0, None), *steady("c1", 1, 0, 600)])
    site.collect()
    site.spool("c1", list(steady("c1", 1, 0, 1200))[10:])
    site.now += 600
    assert [(row.samples, row.run_seconds) for row in site.rows()] == [(10, 700)]
    site.now += 600
    assert [(row.samples, row.run_seconds) for row in site.rows()] == [(20, 1900)]


def test_a_small_site_always_sees_its_spool(site):
    site.now += 700
    site.collect()
    site.spool("c1", steady("c1", 1, 0, 600))
    assert [row.samples for row in site.rows()] == [10]


def test_an_expensive_update_is_followed_by_a_pause_that_a_commit_ends(large_site, monkeypatch):
    monkeypatch.setattr(update, "_CHEAP_SECONDS", 0)
    monkeypatch.setattr(update, "_PAUSE_FACTOR", 10**9)
    site = large_site
    site.now += 700
    site.collect()
    site.spool("c1", steady("c1", 1, 0, 600))
    assert site.collect(in_any_case=False).note == "the next update is in 1h"
    assert site.rows() == []
    site.collect(flush=True, in_any_case=False)
    assert len(site.rows()) == 1


def test_an_open_job_does_not_read_its_earlier_hours_again(large_site):
    site = large_site
    site.now += 5 * 3600 + 900
    site.take(attempt(1, 0, None), *steady("c1", 1, 0, 5 * 3600 - 60))
    site.collect()
    for path in site.store.archive.path.glob("lab/*/*/*/1[5-8]/[su]*.zst"):
        path.write_bytes(b"damaged")  # reading it would raise
    site.spool("c1", [attempt(1, 0, 5 * 3600 + 600, revision=1), *list(steady("c1", 1, 0, 5 * 3600 + 600))[-11:]])
    site.collect()
    assert [(row.outcome, row.cpu_seconds) for row in site.rows()] == [("succeeded", 5 * 3600 + 600)]


@pytest.mark.parametrize("name", ["catalog", "jobs-*", "live-*"])
@pytest.mark.parametrize("damage", [lambda path: path.unlink(), lambda path: path.write_bytes(path.read_bytes()[:-3])])
def test_a_damaged_file_is_not_used_and_is_written_again(large_site, caplog, name, damage):
    site = large_site
    site.now += 86400
    site.take(attempt(1, 0, 600), *steady("c1", 1, 0, 600))
    site.collect()
    expected = site.rows(100)
    for path in published.directory_of(site.store).glob(name):
        damage(path)
    caplog.set_level(logging.INFO)
    assert site.rows(100) == expected and "missing or unreadable" in caplog.text
    site.collect()
    caplog.clear()
    assert site.rows(100) == expected and not caplog.text


def test_a_restored_archive_does_not_keep_the_rows_of_lost_commits(large_site):
    site = large_site
    site.now += 86400
    site.take(attempt(1, 0, 600))
    backup = shutil.copytree(site.store.archive.path, site.root.with_name("backup"))
    site.take(attempt(2, 0, 600))
    site.collect()
    shutil.rmtree(site.store.archive.path)
    backup.rename(site.store.archive.path)
    site.take(attempt(3, 0, 600))
    for _ in range(2):
        assert [row.job_id for row in site.rows()] == ["1", "3"]
        site.collect()


def job_rows(seconds, *rows):
    return line_of(envelope("jobs", T0 + seconds, slurm_jobs=list(rows)))


def test_rows_superseded_lifecycles_and_pruning_change_the_tables_as_they_do_the_archive(large_site):
    site = large_site
    site.now += 30 * 86400
    row = {"job_id": 5, "submit_time": iso(T0), "start_time": iso(T0 + 30), "requested_cpus": 2, "nodes": ["c1"]}
    ended = row | {"job_state": "COMPLETED", "end_time": iso(T0 + 4000)}
    changes = [
        [job_rows(100, row | {"job_state": "RUNNING", "account": "bio"}), attempt(6, 0, 600)],
        [job_rows(4100, ended), *steady("c1", 5, 30, 4000)],
        [attempt(5, 30, 4000, account="physics")],
        [attempt(7, 0, 900, supersedes=["6-0"])],
        [job_rows(5000, {"job_id": 8, "job_state": "PENDING", "submit_time": iso(T0)})],
        [job_rows(5300, {"job_id": 8, "job_state": "REVOKED", "submit_time": iso(T0 + 5)})],
    ]
    seen = []
    for lines in changes:
        site.take(*lines)
        site.collect()
        site.assert_tables_are_right()
        seen.append(" ".join(f"{row.job_id}:{row.account}:{row.outcome[0]}" for row in site.rows()))
    for kinds in (["lifecycle"], ["jobs"], ["sample", "usage"]):
        prune(site.store, Retention(dict.fromkeys(kinds, 1)), site.now, Report(), dry_run=False)
        site.collect()
        site.assert_tables_are_right()
        seen.append(" ".join(f"{row.job_id}:{row.account}:{row.outcome[0]}" for row in site.rows()))
    assert seen == [
        "6:bio:s 5:bio:r",
        "6:bio:s 5:bio:s",
        "6:bio:s 5:physics:s",
        "7:bio:s 5:physics:s",
        "7:bio:s 5:physics:s 8:None:p",
        "7:bio:s 5:physics:s",
        "5:bio:s",
        "5:None:u",
        "",
    ]


def test_a_job_whose_times_change_across_the_outdated_time_is_listed_once(large_site):
    site, hour = large_site, 3600
    site.now += 30 * hour
    running = {"job_id": 3, "job_state": "RUNNING", "submit_time": iso(T0), "start_time": iso(T0 + 30), "nodes": ["c3"]}
    site.take(attempt(1, 0, None, time_limit_minutes=60), *steady("c1", 1, 0, hour), *steady("c2", 2, 0, hour))
    site.take(job_rows(100, running), *steady("c9", None, 29 * hour, 29 * hour + 60))
    site.collect()
    ended = running | {"job_state": "COMPLETED", "end_time": iso(T0 + 2 * hour)}
    site.take(attempt(1, 0, 11 * hour, revision=1), *steady("c2", 2, 11 * hour, 12 * hour), job_rows(12 * hour, ended))
    assert [(row.job_id, row.outcome) for row in site.rows()] == [
        ("1", "succeeded"),
        ("2", "unknown"),
        ("3", "succeeded"),
    ]
    site.assert_tables_are_right((hour, 20 * hour), (3 * hour, 4 * hour))


def test_a_node_that_is_described_later_changes_the_rows_that_needed_it(large_site):
    site = large_site
    site.now += 86400
    site.take(attempt(1, 0, 3600, had="cpu=4,gres/shard=2"))
    site.collect()
    assert site.rows()[0].gpu_hours is None
    site.take(slurm_nodes(7200, "c1", gres="gpu:1,shard:8"))
    site.collect()
    assert site.rows()[0].gpu_hours == 0.25


def test_damage_is_reported_until_it_is_repaired_and_then_costs_nothing(jobspool, tmp_path):
    take(jobspool, attempt(1, 0, 600), attempt(2, 3600, 4200), *steady("c1", 2, 3600, 4200))
    expected, part = jobspool.rows("jobs"), parts(jobspool.root, "lifecycle")[0]
    hidden = part.rename(tmp_path / "hidden")
    jobspool("collect", code=3)
    jobspool("collect")
    assert part.name in jobspool("jobs", code=1).stderr
    hidden.rename(part)
    jobspool("collect")
    assert jobspool.rows("jobs") == expected


def test_a_late_sample_costs_a_long_job_only_its_last_hours(large_site):
    site, lines = large_site, list(steady("c1", 1, 0, 20 * 3600))
    late = lines.pop(19 * 60 - 30)
    site.take(attempt(1, 0, None))
    for hour in range(20):
        site.now = T0 + 3600 * (hour + 1) + 300
        site.spool("c1", lines[60 * hour : 60 * hour + 60])
        site.collect()
    for path in sorted(site.store.archive.path.glob("lab/*/*/*/*/usage.*"))[:8]:
        path.write_bytes(b"damaged")  # reading it would raise
    site.spool("c1", [late])
    site.collect(flush=True)
    assert [row.samples for row in site.rows()] == [1200]


def test_pruning_summarised_samples_does_not_outdate_the_tables(large_site, caplog):
    site = large_site
    site.now += 9 * 86400
    site.take(attempt(1, 0, 600), *steady("c1", 1, 0, 600))
    site.collect()
    assert prune(site.store, Retention({"sample": 1}), site.now, Report(), dry_run=False)
    caplog.set_level(logging.INFO)
    assert site.rows()[0].samples == 10 and not caplog.text


def test_a_member_of_the_readers_group_uses_the_tables_without_write_access(monkeypatch, caplog):
    need_root()
    monkeypatch.setattr(update, "_FEW_JOBS", -1)
    with tempfile.TemporaryDirectory() as directory:
        os.chmod(directory, 0o755)
        site = Site(Path(directory, "root"))
        site.now += 86400
        site.take(attempt(1, 0, 600), *steady("c1", 1, 0, 600))
        site.collect()
        expected = site.rows(100)
        caplog.set_level(logging.INFO)
        os.seteuid(65534)  # its group stays that of the files
        try:
            assert site.rows(100) == expected and not caplog.text
            with pytest.raises(PermissionError):
                (site.store.state.path / "tables.db").read_bytes()
        finally:
            os.seteuid(0)


@pytest.mark.parametrize("node", ["c1", "c8"], ids=["beside another job", "alone"])
def test_a_job_that_ran_on_other_nodes_than_its_own_has_all_its_samples_in_a_later_range(site, node):
    site.now += 86400
    site.take(attempt(1, 0, None, hosts="x"), attempt(2, 0, None), *steady(node, 1, 0, 600), *steady("c9", 1, 0, 600))
    site.take(*steady("c1", 2, 86400 - 600, 86400 - 300))
    whole = computed_rows(site.archive, Query())
    of_range = computed_rows(site.archive, Query(start=site.now - 3600))
    assert [row.stats.samples for row in of_range] == [row.stats.samples for row in whole] == [20, 5]
