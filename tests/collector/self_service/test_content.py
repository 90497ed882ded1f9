"""The directories give what the archive does, each only of its owner's jobs, whatever happens in between."""

import errno
import random
import shutil
import time

import pytest

from collector.cluster.archive_source import ArchiveSource
from collector.demo.cluster import CLUSTER, USERS
from collector.demo.fill import fill_root
from collector.jobs.comparison import compare
from collector.jobs.listing import list_jobs
from collector.jobs.one_job import find_jobs
from collector.jobs.selection import JobFilter
from collector.jobs.tables import resends
from collector.jobs.tables import update as tables_update
from collector.render.html.job import job_page
from collector.render.job_text import job_lines
from collector.self_service import source as source_module
from collector.self_service import writer
from collector.self_service.files import INDEX
from collector.self_service.owners import AccountOwner, Everyone
from collector.usage.report import UsageReport
from spool.archive.prune import Retention, prune
from spool.errors import JobspoolError
from spool.query import Query
from spool.report import Report
from tests.collector.jobs.generated_records import attempt, own_record, steady, steady_cgroup
from tests.collector.jobs.known_cluster import KnownCluster
from tests.collector.self_service.content_site import ContentSite, plain_content
from tests.support import T0, envelope, line_of

BIO, PHYSICS = AccountOwner("lab", "bio"), AccountOwner("lab", "physics")


@pytest.fixture
def site(tmp_path, monkeypatch):
    return ContentSite(tmp_path, monkeypatch)


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    directory, now = tmp_path_factory.mktemp("demo"), int(time.time())
    fill_root(directory / "root", now, seed=1)
    with pytest.MonkeyPatch.context() as monkeypatch:
        site = ContentSite(directory, monkeypatch, {user.name: user.uid for user in USERS.values()}, CLUSTER)
        site.now = time.time()
        assert not site.collect().problems
    return site


def all_accounts(demo):
    return {AccountOwner(CLUSTER, user.account) for user in USERS.values()}


def test_each_owner_has_exactly_their_rows(demo):
    rows = list(list_jobs(demo.archive, Query()))
    assert {row.outcome for row in rows} >= {"running", "pending", "failed", "succeeded"}
    for user in USERS.values():
        account = AccountOwner(CLUSTER, user.account)
        assert demo.rows(demo.user(user.name)) == [row for row in rows if row.user == user.name]
        assert demo.rows(demo.user(user.name), account) == [row for row in rows if row.account == user.account]


def test_reports_and_pages_are_those_from_the_archive(demo):
    rows = list(list_jobs(demo.archive, Query()))
    of_each_kind = {(row.name, row.state, row.attempt): row for row in rows}
    source, has_plots = demo.source(*all_accounts(demo)), False
    for job_id in {row.full_id for row in of_each_kind.values()}:
        (ours,), (theirs,) = source.find_jobs(job_id, Query()), find_jobs(demo.archive, job_id, Query(), for_owner=True)
        assert ours.row() == theirs.row()
        assert list(job_lines(ours)) == list(job_lines(theirs))
        assert job_page(ours) == job_page(theirs)
        has_plots |= any(section.heading == "Use over time" for section in job_page(ours).sections)
    assert has_plots
    array_id = next(row.full_id for row in rows if "_" in row.full_id).partition("_")[0]
    ours, theirs = source.find_jobs(array_id, Query()), find_jobs(demo.archive, array_id, Query())
    assert len(ours) > 1 and [job.stats for job in ours] == [job.stats for job in theirs]


def test_usage_is_that_from_the_archive_with_its_utilisation(demo):
    def rows(source, query, job_filter):
        return [row.as_dict() for row in UsageReport(source, query, job_filter, None).rows("day")]

    staff, of_user = ArchiveSource(demo.archive), JobFilter({"user": ["user01"]})
    ours = rows(demo.source(demo.user("user01")), Query(), JobFilter())
    assert ours == rows(staff, Query(), of_user)
    assert any(row["utilisation"] for row in ours)
    mid_hour = Query(start=demo.now // 3600 * 3600 - 5.5 * 3600)
    ours, theirs = (rows(source, mid_hour, JobFilter()) for source in (demo.source(*all_accounts(demo)), staff))
    assert [row["core_hours"] for row in ours] == pytest.approx([row["core_hours"] for row in theirs])
    assert sum(row["used_core_hours"] for row in ours) == pytest.approx(
        sum(row["used_core_hours"] for row in theirs), rel=0.02
    )


def test_a_comparison_has_the_machines_and_only_anonymous_load(demo):
    user = demo.user("user01")
    source = demo.source(user)
    jobs = [source.find_jobs(row.full_id, Query())[0] for row in demo.rows(user) if row.samples > 5][:2]
    names = {aspect.name for aspect in compare(list(map(source.run_to_compare, jobs)))}
    assert names >= {"CPU model", "Other load on its nodes, in CPUs"} and "Other jobs on its nodes" not in names


def test_a_neighbour_appears_only_as_load(site):
    secret, other_id = "s3cr3t", 7654321
    samples = []
    for time_ in range(60, 1201, 60):
        jobs = [
            {"job": 1, "user": "ann", "processes": [{"pid": 5, "cmd": "mine", "cpu_time": time_ // 2}]},
            {"job": other_id, "user": secret, "processes": [{"pid": 6, "cmd": secret, "cpu_time": 3 * time_}]},
        ]
        system = {"boot": "2025-01-01T00:00:00Z", "cpus": [time_] * 4}
        samples.append(line_of(envelope("sample", T0 + time_, node="c1", jobs=jobs, system=system)))
    text = {"message": secret, "raw": secret, "decoded": {"command": secret, "pid": 6, "xid": 31}, "log": secret}
    faults = [
        own_record("hardware", 1190, node="c1", kind=kind, severity="fatal", rank=rank, **text)
        for rank, kind in enumerate(("oom", "xid", "memory_failure", "unknown"))
    ]
    own_kill = own_record(
        "hardware", 1195, node="c1", kind="oom", job_id="1", **(text | {"raw": f"{secret} ,global_oom"})
    )
    fields = dict.fromkeys(("user", "name", "account", "work_directory", "submit_line", "qos", "group", "site"), secret)
    site.collect(
        attempt(1, 0, 1200, had="cpu=2", outcome="failed", state="NODE_FAIL", dependency="afterok:9"),
        attempt(9, -100, -50, **fields),
        attempt(other_id, 0, 1200, had="cpu=1", **fields),
        *samples,
        *steady_cgroup("c1", 1, 0, 1200, cores=0.5, cpu_stall_seconds=0.6),
        *faults,
        own_kill,
    )
    (of_staff,) = find_jobs(site.archive, "1", Query())
    assert secret in str(of_staff.row()) and str(other_id) in str(of_staff.row())
    for job in (
        *site.source(site.user("ann")).find_jobs("1", Query()),
        *find_jobs(site.archive, "1", Query(), for_owner=True),
    ):
        report = str(job.row()) + str(list(job_lines(job)))
        assert secret not in report and str(other_id) not in report
        assert "Other jobs and processes kept 3.50 CPUs of c1 busy" in report
        assert "The whole node c1 ran out of memory" in report and "Xid 31" in report
    for owner in (site.user("ann"), BIO):
        content = plain_content(site.path(owner))
        assert b"NODE_FAIL" in content and secret.encode() not in content and str(other_id).encode() not in content
    with pytest.raises(JobspoolError, match=r"Job 9 not found\. You can see your own jobs"):
        site.source(site.user("ann")).find_jobs("9", Query())


def test_a_reused_id_and_a_changed_account_give_each_owner_only_their_attempts(site):
    site.now += 40 * 86400
    site.collect(attempt(1, 0, 600), attempt(1, 30 * 86400, 30 * 86400 + 600, user="bob", name="later-one"))
    assert [[row.name for row in site.rows(site.user(name))] for name in ("ann", "bob")] == [["run"], ["later-one"]]
    assert b"later-one" not in plain_content(site.path(site.user("ann")))
    site.collect(attempt(1, 0, 600, account="physics", revision=1))
    assert [[row.name for row in site.rows(account)] for account in (BIO, PHYSICS)] == [["later-one"], ["run"]]


def test_a_new_user_with_an_old_name_or_uid_gets_no_old_job(site):
    site.collect(attempt(1, 0, 600, uid=71001), attempt(2, 0, 600, user="bob", uid=71002))
    site.uids = {"ann": 71009, "robert": 71002}
    for _ in range(2):
        site.collect(attempt(3, 0, 600, uid=71009), attempt(4, 0, 600, user="robert", uid=71002))
        assert (site.job_ids(site.user("ann")), site.job_ids(site.user("robert"))) == (["3"], ["4"])
        shutil.rmtree(site.store.state.path)


def test_a_user_without_an_account_costs_only_their_own_directory_and_gets_it_later(site):
    report = site.collect(attempt(1, 0, 600), attempt(2, 0, 600, user="cy"), attempt(3, 0, 600, user="di", uid=71004))
    assert not report.problems and "no Unix account" in report.note
    assert (site.job_ids(site.user("ann")), site.job_ids(BIO)) == (["1"], ["1", "2", "3"])
    site.uids |= {"cy": 71003, "di": 71004}
    site.collect()
    site.collect()
    assert (site.job_ids(site.user("cy")), site.job_ids(site.user("di"))) == (["2"], ["3"])


def test_a_change_while_the_user_database_is_down_is_written_later(site):
    site.collect(attempt(1, 0, 600, uid=71001))
    uids, site.uids = site.uids, {}
    site.collect(attempt(1, 0, 600, uid=71001, name="renamed", revision=1))
    site.uids = uids
    site.collect()
    site.collect()
    assert [row.name for row in site.rows(site.user("ann"))] == ["renamed"]


def test_other_clusters_are_included_only_on_request(site):
    site.collect(attempt(1, 0, 600), attempt(2, 0, 600, cluster="partner"))
    assert site.job_ids(site.user("ann")) == ["1"]
    site.configure('other_clusters = ["partner"]')
    site.collect()
    site.collect()
    assert site.job_ids(site.user("ann")) == ["1", "2"]


@pytest.mark.parametrize("seed", range(2))
def test_they_follow_a_running_cluster(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(tables_update, "_FEW_JOBS", -1)
    monkeypatch.setattr(resends, "_REFRESH_SECONDS", ())
    monkeypatch.setattr(writer, "_MAX_JOBS", 3)
    site, rng = ContentSite(tmp_path, monkeypatch, access="everyone"), random.Random(seed)
    site.now, lines = T0, KnownCluster(seed, hours=4).lines()
    while lines:
        site.now += rng.choice([300, 900, 2400])
        arrived = [line.text for line in lines if T0 + line.arrival <= site.now]
        lines = lines[len(arrived) :]
        assert not site.collect(*arrived, flush=False).problems
        assert site.rows(Everyone()) == site.rows(site.user("ann")) == list(list_jobs(site.archive, Query()))
    for job_id in set(site.job_ids(Everyone())):
        ours, theirs = site.source(Everyone()).find_jobs(job_id, Query()), find_jobs(site.archive, job_id, Query())
        assert job_page(ours[0]).sections[-2:] == job_page(theirs[0]).sections[-2:]
    assert plain_content(site.path(Everyone()))


def test_a_pass_writes_only_what_has_changed(site, monkeypatch):
    monkeypatch.setattr(writer, "_MAX_JOBS", 2)
    site.collect(*(attempt(job, 0, 600) for job in range(1, 7)), attempt(7, 0, 600, user="bob", account="physics"))
    before = site.files()
    site.now += 60
    assert site.collect().records == 0 and site.files() == before
    assert site.collect(attempt(1, 0, 600, name="renamed", revision=1)).records == 1
    written = [path for path, time_ in site.files().items() if before.get(path) != time_]
    assert sorted(path.parent for path in written) == sorted(2 * [site.path(site.user("ann")), site.path(BIO)])
    assert len(site.files()) == len(before)


def test_they_follow_prune(site):
    site.now += 20 * 86400
    late = 19 * 86400
    site.collect(attempt(1, 0, 600, name="pruned-one"), attempt(2, late, late + 600), attempt(3, 0, 600, user="bob"))
    assert prune(site.store, Retention({"lifecycle": 10 * 86400}), site.now, Report(), dry_run=False)
    site.collect()
    assert site.job_ids(site.user("ann")) == site.job_ids(BIO) == ["2"]
    assert b"pruned-one" not in plain_content(site.path(BIO))
    assert not list(site.path(site.user("bob")).glob("jobs-*"))


def bundle_of(site):
    return next(site.path(BIO).glob("jobs-*"))


def flip_a_byte(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 4] ^= 1
    path.write_bytes(data)


LOSSES = {
    "all state": lambda site: shutil.rmtree(site.store.state.path),
    **{
        name: lambda site, name=name: (site.store.state.path / name).unlink()
        for name in ("tables.db", "handover.db", "self-service.db")
    },
    "a directory": lambda site: shutil.rmtree(site.path(BIO)),
    "an index": lambda site: (site.path(BIO) / INDEX).unlink(),
    "the status": lambda site: (site.users / "status").unlink(),
    "a bundle": lambda site: bundle_of(site).unlink(),
    "a byte of a bundle": lambda site: flip_a_byte(bundle_of(site)),
    "a byte of an index": lambda site: flip_a_byte(site.path(BIO) / INDEX),
}


@pytest.mark.parametrize("loss", LOSSES)
def test_what_is_lost_is_written_again(site, loss):
    site.collect(attempt(1, 0, 600), attempt(2, 0, 600, user="bob"), *steady("c1", 1, 0, 600))
    before = site.rows(BIO)
    LOSSES[loss](site)
    site.collect()
    site.collect(attempt(3, 700, 900, account="physics"))
    assert site.rows(BIO) == before and site.job_ids(site.user("ann")) == ["1", "3"]
    assert plain_content(site.path(BIO))


class Crash(Exception):
    pass


@pytest.mark.parametrize("error", [OSError(errno.EDQUOT, "Disk quota exceeded"), Crash()])
@pytest.mark.parametrize("writes", range(6))
def test_a_failed_write_or_a_crash_loses_no_change(site, monkeypatch, error, writes):
    site.collect(attempt(1, 0, None), attempt(2, 0, 600))
    remaining, replace_file = iter(range(writes)), writer.replace_file

    def failing(path, data):
        if next(remaining, None) is None:
            raise error
        replace_file(path, data)

    with monkeypatch.context() as patch:
        patch.setattr(writer, "replace_file", failing)
        lines = attempt(1, 0, 900, revision=1), attempt(3, 0, 600, user="bob")
        if isinstance(error, OSError):
            assert ["Disk quota exceeded" in problem for problem in site.collect(*lines).problems] == [True]
        else:
            with pytest.raises(Crash):
                site.collect(*lines)
    assert site.job_ids(site.user("ann")) == ["1", "2"]
    site.collect()
    site.collect()
    assert site.rows(BIO) == site.rows(site.user("ann"), site.user("bob")) == list(list_jobs(site.archive, Query()))


def test_a_reader_names_damage_and_shows_the_rest(site, monkeypatch):
    monkeypatch.setattr(source_module, "_RETRY_SECONDS", 0)
    site.collect(attempt(1, 0, None), attempt(2, 0, 600))
    bundle = bundle_of(site)
    for damage in (lambda: bundle.write_bytes(b"x"), bundle.unlink):
        damage()
        source = site.source(BIO)
        assert len(list(source.listing(Query(), JobFilter()).jobs())) == 1
        assert [str(bundle) in problem for problem in source.problems] == [True]
