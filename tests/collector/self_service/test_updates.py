"""What users see, and what the collector repeats, after late records, errors, rebuilds and values out of range."""

import errno
import shutil

import pytest

from collector.jobs.listing import list_jobs
from collector.jobs.one_job import find_jobs
from collector.jobs.tables import update as tables_update
from collector.jobs.tables.catalog import read_catalog
from collector.jobs.tables.handover import Handover
from collector.render.job_text import job_lines
from collector.self_service import access, writer
from collector.self_service.files import INDEX
from collector.self_service.owners import AccountOwner
from collector.self_service.update import update_directories
from spool.archive.prune import Retention, prune
from spool.control import stop_when
from spool.errors import JobspoolError
from spool.query import Query
from spool.records.times import DAY, HOUR
from spool.report import Report
from tests.collector.jobs.generated_records import attempt, own_record, steady
from tests.collector.self_service.content_site import ContentSite, plain_content
from tests.support import T0, envelope, iso, line_of

BIO = AccountOwner("lab", "bio")


@pytest.fixture
def site(tmp_path, monkeypatch):
    return ContentSite(tmp_path, monkeypatch)


@pytest.fixture
def computed(monkeypatch):
    """The IDs of the jobs that the tables compute."""
    job_ids, batch = [], tables_update.Batch

    def recording(archive, ledger, cluster, of_batch, boundary_of):
        job_ids.extend(of_batch)
        return batch(archive, ledger, cluster, of_batch, boundary_of)

    monkeypatch.setattr(tables_update, "Batch", recording)
    return job_ids


def report_of(site, job_id):
    (job,) = site.source(site.user("ann")).find_jobs(job_id, Query())
    return list(job_lines(job))


def test_a_late_reason_of_a_node_reaches_a_failed_job(site, computed):
    site.now = T0 + 3000
    site.collect(attempt(1, 0, 1200, outcome="failed", state="NODE_FAIL"), attempt(2, 0, 300))
    down = {"names": ["c1"], "states": ["DOWN"], "reason": "DIMM B2 broken", "reason_time": iso(T0 + 1250)}
    site.now = T0 + 20 * HOUR
    site.collect()
    site.collect(own_record("nodes", 8000, groups=[down]))
    computed.clear()
    for hours in (25, 26, 50):
        site.now = T0 + hours * HOUR
        site.collect()
    assert "DIMM B2 broken" in str(report_of(site, "1"))
    assert computed == ["1"]


def test_a_late_reason_for_a_gap_reaches_a_job_that_succeeded(site):
    site.now = T0 + 3300
    site.collect(attempt(1, 0, 1800), *steady("c1", 1, 0, 600))
    before = report_of(site, "1")
    site.collect(line_of(envelope("cluster", T0 + 900, slurm=True, nodes=[{"names": ["c1"], "states": ["DOWN"]}])))
    site.now = T0 + 3 * HOUR
    site.collect()
    assert before != report_of(site, "1") == list(job_lines(find_jobs(site.archive, "1", Query(), for_owner=True)[0]))


def test_a_hardware_error_reaches_its_nodes_jobs_however_late(site, computed):
    site.now += 9 * DAY
    site.collect(attempt(1, 0, 1200), attempt(2, 0, 1200, hosts="c2"))
    computed.clear()
    site.collect(own_record("hardware", 1190, node="c1", kind="mce", severity="fatal", message="memory controller"))
    assert "memory controller" in str(report_of(site, "1")) and computed == ["1"]


def test_an_old_or_wide_running_job_is_written_less_often_but_a_new_state_at_once(site):
    def collect(*lines):
        site.now += 120
        site.collect(own_record("heartbeat", site.now - T0, node="head", role="collector", sources=[]), *lines)
        return {row.job_id: (row.state, row.run_seconds) for row in site.rows(site.user("ann"))}

    def changed(before, after):
        return {job_id for job_id in after if before[job_id] != after[job_id]}

    first = collect(attempt(1, 0, None), attempt(2, DAY, None), attempt(3, DAY, None, hosts="c[1-1000]"))
    second = collect()
    assert changed(first, second) == {"2"}
    third = collect(attempt(1, 0, None, state="SUSPENDED", revision=1))
    assert changed(second, third) == {"1", "2"}
    site.now += 1500
    assert changed(third, collect()) == {"1", "2", "3"}
    assert collect(attempt(1, 0, DAY + 1900, revision=2))["1"][0] == "COMPLETED"


def test_one_task_is_read_without_the_rest_of_its_array(site):
    tasks = (attempt(101 + index, 0, 600, array_job_id=100, array_task_id=index) for index in range(5))
    pending = {"outcome": "pending", "state": "PENDING", "start_time": None, "array_tasks": "5-9"}
    site.collect(*tasks, attempt(100, 0, None, array_job_id=100, **pending))
    for job_id in ("100_3", "100_7"):
        source = site.source(site.user("ann"))
        assert [job.stats.full_id for job in source.find_jobs(job_id, Query())] == [job_id]
        assert len(source._details) == 1
    assert len(site.source(site.user("ann")).find_jobs("100", Query())) == 10


def test_a_rebuild_goes_newest_first_and_holds_up_nothing(site, monkeypatch):
    site.configure('leaders = {bio = ["bob"]}')
    site.collect(attempt(1, 0, 600, user="bob"), *(attempt(job, job * HOUR, job * HOUR + 60) for job in (2, 3, 4)))
    of_ann, of_bob = site.user("ann"), site.user("bob")
    (site.store.state.path / "self-service.db").unlink()
    monkeypatch.setattr(tables_update, "_JOBS_PER_BATCH", 1)

    def short_pass():
        site.now += 60
        with stop_when(lambda: Handover(site.store).count_waiting() > 0):
            tables_update.update_tables(site.archive, Report(), in_any_case=True)
        update_directories(site.site, site.now)
        assert read_catalog(site.store).published.time == site.now
        return site.job_ids(of_ann)

    site.path(of_bob).chmod(0o755)
    assert short_pass() == ["2", "3", "4"]
    assert site.path(of_bob).stat().st_mode & 0o077 == 0o050  # an ACL for one reader
    assert (site.path(of_bob) / "accounts").exists()
    for expected in (["4"], ["3", "4"], ["2", "3", "4"]):
        assert short_pass() == expected
    assert site.job_ids(of_bob) == ["1"] and "still being filled" in site.source(of_ann).description
    short_pass()
    assert site.job_ids(BIO) == ["1", "2", "3", "4"] and not site.source(of_ann).may_lack_jobs


def test_a_rebuild_continues_between_two_updates_of_the_tables(site, monkeypatch):
    monkeypatch.setattr(tables_update, "_CHEAP_SECONDS", 0)
    monkeypatch.setattr(tables_update, "_PAUSE_FACTOR", 10**9)
    monkeypatch.setattr(tables_update, "_JOBS_PER_BATCH", 1)
    monkeypatch.setattr(tables_update, "_MAX_WAITING_JOBS", 1)
    site.collect(attempt(1, 0, 600), attempt(2, HOUR, HOUR + 600))
    (site.store.state.path / "self-service.db").unlink()
    update_directories(site.site, site.now)
    start = site.now
    for expected in (["2"], ["1", "2"]):
        site.now += 60
        tables_update.update_tables(site.archive, Report(), in_any_case=False)
        update_directories(site.site, site.now)
        assert site.job_ids(BIO) == expected and read_catalog(site.store).published.time == start + 60
    assert not site.source(BIO).may_lack_jobs


def test_a_rebuild_removes_the_old_jobs_of_a_coordinator_who_has_none_left(site):
    site.configure('leaders = {bio = ["ann"]}')
    site.now += 20 * DAY
    site.collect(attempt(1, 0, 600), attempt(2, 19 * DAY, 19 * DAY + 600, user="bob"))
    assert prune(site.store, Retention({"lifecycle": 10 * DAY}), site.now, Report(), dry_run=False)
    (site.store.state.path / "tables.db").unlink()
    site.collect()
    assert [path.name for path in site.path(site.user("ann")).iterdir()] == ["accounts"]


def fail_writes(monkeypatch, should_fail):
    replace_file = writer.replace_file

    def failing(path, data):
        if should_fail(path):
            raise OSError(errno.EDQUOT, "Disk quota exceeded")
        replace_file(path, data)

    monkeypatch.setattr(writer, "replace_file", failing)


@pytest.mark.parametrize(("fails", "retries"), [(lambda path: True, 0), (lambda path: path.name != INDEX, 3)])
def test_a_lasting_write_error_is_always_reported_and_rarely_retried(site, monkeypatch, computed, fails, retries):
    with monkeypatch.context() as patch:
        fail_writes(patch, fails)
        site.collect(attempt(1, 0, 600))
        for _ in range(10):
            site.now += 150
            assert ["Disk quota exceeded" in problem for problem in site.collect().problems] == [True]
            assert "yours may be missing" in site.source(site.user("ann")).description
    assert len(computed) == 1 + retries
    site.now += HOUR
    site.collect()
    assert not site.collect().problems
    assert site.job_ids(site.user("ann")) == ["1"] and not site.source(site.user("ann")).may_lack_jobs


def test_one_owners_error_does_not_keep_others_from_being_repaired(site, monkeypatch):
    site.collect(attempt(1, 0, 600))
    fail_writes(monkeypatch, lambda path: path.parent == site.path(site.user("bob")))
    shutil.rmtree(site.path(site.user("ann")))
    for job in (2, 3):
        assert site.collect(attempt(job, 0, 600, user="bob")).problems
    assert site.job_ids(site.user("ann")) == ["1"]


def test_refused_acls_give_a_warning_and_having_no_jobs_gives_none(site, monkeypatch):
    def refuse(*_):
        raise access.AclError("The file system does not support ACLs")

    site.collect()
    source = site.source()
    assert not source.has_jobs and not source.may_lack_jobs
    assert source.description.startswith("The self-service directory has no jobs for you, as of")
    monkeypatch.setattr(access, "set_readers", refuse)
    site.collect(attempt(1, 0, 600))
    assert site.collect().problems and "yours may be missing" in site.source().description


def test_users_whose_uid_differs_on_another_cluster_are_counted(site):
    site.configure('other_clusters = ["old"]')
    site.collect(attempt(1, 0, 600, uid=71001), attempt(2, 0, 600, uid=5001, cluster="old"))
    assert "under another uid: 1, such as 'ann'" in site.collect().note
    assert site.job_ids(site.user("ann")) == ["1"] and not site.source(site.user("ann")).may_lack_jobs


def samples_of(user, node):
    for time in range(60, 601, 60):
        jobs = [{"job": 1, "user": user, "processes": [{"pid": 6, "cpu_time": time}]}]
        yield line_of(envelope("sample", T0 + time, node=node, jobs=jobs))


@pytest.mark.parametrize(
    ("user", "node", "counts"),
    [
        ("bob", "far9", False),
        ("_user_71002", "far9", False),
        ("bob", "c1", True),
        *((user, "far9", True) for user in ("ann", "Ann", "_user_71001", "root")),
    ],
)
def test_another_users_samples_count_only_on_the_jobs_own_nodes(site, user, node, counts):
    site.collect(attempt(1, 0, 600, uid=71001), *samples_of(user, node))
    (of_staff,) = find_jobs(site.archive, "1", Query())
    assert bool(site.rows(BIO)[0].samples) == bool(of_staff.stats.samples) == counts
    assert counts or b"far9" not in plain_content(site.path(BIO))


@pytest.mark.parametrize(
    "fields",
    [
        {"eligible_time": "0001-01-01T00:00:00+02:00"},
        {"eligible_time": "9999-12-31T23:59:59-02:00"},
    ],
)
def test_a_value_out_of_range_costs_only_that_jobs_report(site, fields):
    assert not site.collect(attempt(1, 0, 600, **fields), attempt(2, 0, 600)).problems
    assert site.rows(site.user("ann")) == list(list_jobs(site.archive, Query()))
    assert site.job_ids(site.user("ann")) == ["1", "2"] and report_of(site, "2")
    with pytest.raises(JobspoolError, match=r"Job 1 has no report here, because .* out of range"):
        report_of(site, "1")


def test_an_array_names_a_task_without_a_report(site):
    site.collect(
        attempt(101, 0, 600, array_job_id=100, array_task_id=1, eligible_time="0001-01-01T00:00:00+02:00"),
        attempt(102, 0, 600, array_job_id=100, array_task_id=2),
    )
    source = site.source(site.user("ann"))
    assert [job.stats.full_id for job in source.find_jobs("100", Query())] == ["100_2"]
    assert ["A part of job 100 has no report" in problem for problem in source.problems] == [True]
