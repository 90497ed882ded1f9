"""`coverage`, `report`, `status` and a job's gaps give the same answers from samples, summaries and the cache."""

import re
import shutil
import time

import pytest

from collector.archive.digests import DigestReader
from collector.archive.reader import Archive
from collector.cluster.overview import overview_of
from collector.config.site import Site
from collector.health.coverage import TimeRange, coverage
from collector.health.coverage_rows import rows_of
from collector.service.results import result_of, write_heartbeat
from collector.service.summaries import refresh_digests, summarise
from spool.control import stop_when
from spool.query import Query
from tests.collector.jobs.generated_records import attempt, own_record, process, sample, take
from tests.support import T0, Jobspool, drop, envelope, iso, line_of, parts

HOUR = 3600
#: The range crosses midnight after 9 hours.
END = 12 * HOUR
STEP = 300


def samples(node, times, busy=2, boot=T0 - 86400, cluster="lab"):
    """A node with 4 CPUs, of which job 7 keeps some busy."""
    for seconds in times:
        cpus = [(T0 + seconds - boot) * (cpu < busy) for cpu in range(4)]
        line = sample(node, seconds, {7: [process(9, busy * seconds)]}, boot=boot, cpus=cpus)
        yield line.replace(b'"cluster":"lab"', f'"cluster":"{cluster}"'.encode())


def every_step(start=0, end=END):
    return range(start, end, STEP)


def beat(node, seconds, **result):
    sources = [{"name": "sample", "ok": True, "interval_seconds": STEP} | result]
    return line_of(envelope("heartbeat", T0 + seconds, node=node, role="agent", sources=sources))


def troubled_cluster():
    yield attempt(7, 0, END, "c[1-5]", had="cpu=20,mem=2G")
    yield from samples("c1", every_step(end=END + STEP))
    # A reboot across midnight.
    yield from samples("c2", every_step(end=8 * HOUR + 1800))
    yield from samples("c2", every_step(9 * HOUR + 1800, END + STEP), boot=T0 + 9 * HOUR + 1700)
    # The cluster's former name, and then the node's long name.
    yield from samples("c3", every_step(end=2 * HOUR + 900), cluster="former")
    yield from samples("c3", every_step(2 * HOUR + 900, 5 * HOUR))
    yield from samples("c3.lab", every_step(5 * HOUR, END + STEP))
    # The heartbeat that explains a gap is in the next hour.
    yield from samples("c4", [seconds for seconds in every_step(end=END + STEP) if seconds != 4 * HOUR - STEP])
    yield from (beat("c4", seconds, missed=int(seconds == 4 * HOUR + 600)) for seconds in range(600, END, 1800))
    yield from samples("c5", [*every_step(end=HOUR), *every_step(3 * HOUR, END + STEP)])
    for seconds in every_step():
        down = [{"names": ["c5"], "states": ["DOWN" if HOUR <= seconds < 3 * HOUR else "MIXED"]}]
        yield line_of(envelope("cluster", T0 + seconds, nodes=[{"names": ["c[1-4]"], "states": ["MIXED"]}, *down]))


GAPS = {
    ("c2", 8): (6, "it rebooted"),
    ("c2", 9): (6, "it rebooted"),
    ("c4", 3): (1, "its sampler was too slow"),
    ("c5", 1): (12, "Slurm had the node down"),
    ("c5", 2): (12, "Slurm had the node down"),
}


def site_of(jobspool):
    return Site.find(jobspool.root, jobspool.config, None)


def rows_between(jobspool, start=0, end=END):
    results = coverage(Archive.of(site_of(jobspool)), {"lab": TimeRange(T0 + start, T0 + end)})
    return list(rows_of(results, only_gaps=False, grouped=False))


def gaps_of(rows):
    return {(row.node, (row.hour.timestamp() - T0) // HOUR): (row.missing, row.reason) for row in rows if row.missing}


def overview(jobspool, start=0, end=END):
    return overview_of(Archive.of(site_of(jobspool)), Query(start=T0 + start, end=T0 + end))


def answers(jobspool):
    found = []
    for start, end in ((0, END), (8 * HOUR + 1000, 10 * HOUR + 77), (-10 * 86400, 10 * 86400)):
        report = overview(jobspool, start, end)
        lines = [report.load.line(measure) for measure in ("cores", "busy_cores")]
        found += [rows_between(jobspool, start, end), lines, report.coverage, report.states]
    return found


@pytest.fixture(scope="module")
def imported(tmp_path_factory):
    command = Jobspool(tmp_path_factory.mktemp("troubled"))
    command.configure('[aliases]\nformer = "lab"')
    take(command, *troubled_cluster())
    return command


@pytest.fixture
def troubled(jobspool, imported):
    shutil.copytree(imported.root, jobspool.root)
    shutil.copy(imported.config, jobspool.config)
    return jobspool


def update(jobspool):
    summarise(site_of(jobspool))
    return refresh_digests(site_of(jobspool))


def test_the_answers_are_the_same_from_samples_summaries_and_the_cache_and_after_pruning(troubled):
    def printed():
        return troubled("job", 7).stdout, troubled("report", "--html", "-").stdout, troubled("coverage").stdout

    rows = rows_between(troubled)
    assert (len(rows), {row.expected for row in rows}, gaps_of(rows)) == (60, {12}, GAPS)
    expected, expected_text = answers(troubled), printed()
    notes = re.findall(r"No samples from (\w+) for .*: (.*)\.", expected_text[0].decode())
    assert dict(notes) == {node: reason for (node, _), (_, reason) in GAPS.items()}
    summarise(site_of(troubled))
    assert answers(troubled) == expected
    update(troubled)
    assert answers(troubled) == expected
    troubled("prune", "--older-than", "1d", "--type", "sample,cgroup,gpu")
    assert not parts(troubled.root, "sample")
    assert answers(troubled) == expected
    update(troubled)
    assert (answers(troubled), printed()) == (expected, expected_text)


def test_the_answers_are_the_same_from_the_spool(jobspool, imported):
    shutil.copy(imported.config, jobspool.config)
    drop(jobspool.root, "p", "a.jsonl", *troubled_cluster())
    assert answers(jobspool) == answers(imported)


def test_the_load_is_the_sum_of_each_nodes_mean_while_it_was_sampled(troubled):
    update(troubled)
    narrow = overview(troubled)
    busy = narrow.load.line("busy_cores")
    assert (narrow.bins.width, busy[0], busy[18], busy[40], busy[108], busy[-1]) == (STEP, 10, 8, 10, 8, 10)
    assert [sum(line) for line in narrow.coverage.values()] == pytest.approx([144, 132, 144, 143, 120])
    # In columns of 2 hours, c5 has gaps in two, but was sampled for a part of each.
    wide = overview(troubled, 0, 400 * HOUR)
    assert (wide.load.line("busy_cores")[:7], wide.load.line("cores")[:7]) == ([10] * 6 + [None], [20] * 6 + [None])


def test_a_current_cache_is_enough(troubled, monkeypatch):
    expected = answers(troubled)
    assert update(troubled).records and not update(troubled).records
    monkeypatch.setattr(DigestReader, "records", None)
    assert answers(troubled) == expected


def test_late_samples_count_at_once_wherever_they_are(troubled):
    update(troubled)
    drop(troubled.root, "c5", "a.jsonl", *samples("c5", every_step(HOUR, 2 * HOUR)))

    def check(late):
        rows = rows_between(troubled)
        assert gaps_of(rows).keys() == GAPS.keys() - {("c5", 1)}
        assert [(row.node, row.late) for row in rows if row.late] == late
        assert overview(troubled).load.line("busy_cores")[11:25] == [10] * 12 + [8] * 2

    check([("c5", 12)])
    troubled("import", troubled.root / "spool/c5/a.jsonl")
    shutil.rmtree(troubled.root / "spool")
    check([("c5", 12)])
    update(troubled)
    check([("c5", 12)])
    troubled("prune", "--older-than", "1d", "--type", "sample")
    check([])  # only the manifests show when a sample arrived


def test_a_damaged_cache_or_that_of_another_archive_is_not_used(troubled):
    expected = answers(troubled)
    update(troubled)
    files = sorted((troubled.root / "state/digests/lab").iterdir())
    originals = [path.read_bytes() for path in files]
    for share in (0.01, 0.3, 0.98):
        for path, data in zip(files, originals, strict=True):
            index = int(share * len(data))
            path.write_bytes(data[:index] + bytes([data[index] ^ 1]) + data[index + 1 :])
        assert answers(troubled) == expected
    for path, data in zip(files, originals, strict=True):
        path.write_bytes(data)
    shutil.rmtree(troubled.root / "archive")
    take(troubled, *(line.replace(b'"c1"', b'"c9"') for line in troubled_cluster()))
    summarise(site_of(troubled))
    for _ in range(2):
        assert {row.node for row in rows_between(troubled) if row.received} == {"c2", "c3", "c4", "c5", "c9"}
        update(troubled)


def test_damaged_records_are_reported_by_each_reader(troubled):
    summarise(site_of(troubled))
    parts(troubled.root, "cluster")[3].write_bytes(b"")
    update(troubled)
    assert "truncated" in troubled("coverage", code=1).stderr


def test_hours_that_are_not_summarised_are_cached_later(troubled):
    report = refresh_digests(site_of(troubled))
    assert report.note.startswith("3 days still to cache") and not list(troubled.root.glob("state/digests/*/history.*"))
    assert update(troubled).note is None and len(list(troubled.root.glob("state/digests/lab/history.*"))) == 2


def test_samples_that_were_pruned_with_their_summaries_are_a_gap(troubled):
    troubled("prune", "--older-than", "1d", "--type", "sample,usage")
    assert {row.reason for row in rows_between(troubled) if row.node == "c1"} == {"its samples were pruned"}


def test_the_interval_outlives_the_heartbeats(jobspool):
    take(jobspool, *samples("c1", range(0, HOUR, 2 * STEP)), beat("c1", 1800))
    for _ in range(2):
        assert [(row.expected, row.missing) for row in rows_between(jobspool, end=HOUR)] == [(12, 6)]
        jobspool("prune", "--older-than", "1d", "--type", "sample,heartbeat")


def test_a_node_that_fell_silent_is_remembered_after_its_samples_are_pruned(jobspool):
    ago = int(time.time()) - T0
    take(jobspool, *samples("c1", range(ago - 9 * HOUR, ago - 8 * HOUR, STEP)))
    take(jobspool, *samples("c2", range(ago - 4 * HOUR, ago, 60)))
    jobspool("prune", "--older-than", "2h", "--type", "sample")
    for _ in range(2):
        assert b"c1: stopped sending samples" in jobspool("status").stdout
        assert {row["node"] for row in jobspool.rows("coverage", "--from", "1h") if not row["received"]} >= {"c1"}
        update(jobspool)


def test_the_reports_range_and_its_hardware_errors_outlive_the_samples(jobspool):
    fault = own_record("hardware", 2000, node="c1", component="dimm0", kind="edac", severity="corrected")
    take(jobspool, *samples("c1", range(1800, 3000, 60)), fault)
    for _ in range(2):
        report = overview_of(Archive.of(site_of(jobspool)), Query())
        assert (report.bins.start - T0, report.bins.end - T0) == pytest.approx((1740, 2941))
        assert [component.jobs for component in report.components] == [["7"]]
        jobspool("prune", "--older-than", "1d", "--type", "sample")


def test_status_shows_the_hours_left_and_the_newest_hour(troubled):
    site = site_of(troubled)
    with stop_when(lambda: True):
        write_heartbeat(site, [result_of("usage", summarise(site), 0)])
    summarise(site)
    details = [row["detail"] for row in troubled.rows("status", "--tz", "UTC")]
    assert details[0].startswith(f"16 hours still to summarise, back from {iso(T0 + END)}")
    assert "Commits to the archive of lab. Newest hour: 2025-06-16 03:00 UTC" in details
