"""`nodes`, the view `node_states`, and the outages in the report."""

import bisect
import itertools
import random
import shutil
import time

import pytest

from collector.archive.reader import Archive
from collector.nodes.intervals import state_history
from collector.nodes.status import status_of_states
from spool.query import Query
from spool.records.times import DAY, HOUR, moment
from spool.store import Store
from tests.collector.jobs.generated_records import take
from tests.collector.nodes.generated_polls import drained, node, polls
from tests.support import T0, epoch, iso, parts, shared, wait_for


def spans(rows, *fields):
    """Each row's start and end in seconds after T0, and some of its fields."""
    return [
        (epoch(row["start_time"]) - T0, row["end_time"] and epoch(row["end_time"]) - T0, *map(row.get, fields))
        for row in rows
    ]


def states(jobspool, name, start, end, *fields):
    options = ("-N", name, "-S", iso(T0 + start), "-E", iso(T0 + end))
    return spans(jobspool.rows("sql", "FROM node_states ORDER BY start_time", *options), "state", *fields)


def test_a_drain_and_a_resume_on_a_real_cluster_give_one_outage(cluster):
    """Each poll is a new run of the collector, and one of them has lost `state/`."""
    jobspool = cluster.jobspool("drain")

    def collect(*options):
        jobspool("collect", *options)
        time.sleep(1)  # a poll's time is in whole seconds

    wait_for(lambda: cluster.run("sinfo", "-h", "-o", "%t").split()[0] == "idle", "idle nodes")
    collect()
    before_drain = int(time.time())
    cluster.run("scontrol", "update", "NodeName=c2", "State=DRAIN", "Reason=bad DIMM | <b>A1")
    after_drain = time.time()
    time.sleep(1)
    collect()
    assert [row["end_time"] for row in jobspool.rows("nodes")] == [None]
    collect("--flush")
    shutil.rmtree(jobspool.root / "state")
    collect()
    before_resume = int(time.time())
    cluster.run("scontrol", "update", "NodeName=c2", "State=RESUME")
    collect()
    after_resume = time.time()
    collect()

    (row,) = jobspool.rows("nodes")
    assert (row["node"], row["state"], row["reason"], row["set_by"]) == ("c2", "drained", "bad DIMM | <b>A1", "root")
    assert before_drain <= epoch(row["start_time"]) <= after_drain
    assert before_resume <= epoch(row["end_time"]) <= after_resume
    assert row["seconds"] == epoch(row["end_time"]) - epoch(row["start_time"])
    assert row["start_known"] and row["end_known"]
    assert jobspool.rows("node", "g1")[0]["gpus"] == 2


@pytest.mark.parametrize(
    ("flags", "state"),
    [
        ("MIXED+COMPLETING", "up"),
        ("IDLE+RESERVED", "up"),
        ("ALLOCATED+DRAIN", "draining"),
        ("idle+drain", "drained"),
        ("IDLE+DRAIN+MAINTENANCE+RESERVED", "drained"),
        ("DOWN+DRAIN", "down"),
        ("ALLOCATED+NOT_RESPONDING", "not_responding"),
        ("IDLE+CLOUD+POWERED_DOWN", "powered_down"),
        ("ALLOCATED+NOT_RESPONDING+POWERING_UP", "powered_down"),
        ("IDLE+MAINTENANCE+RESERVED", "maintenance"),
        ("SOMETHING_NEW", "unknown"),
    ],
)
def test_slurms_states(flags, state):
    assert status_of_states(flags.split("+")).state == state


def test_a_reasons_time_gives_the_start_and_spans_a_time_without_polls(jobspool):
    times = [*range(0, HOUR, 300), *range(5 * HOUR, 7 * HOUR, 300)]
    take(jobspool, *polls(times, drained(1000, 6 * HOUR - 10)))
    assert spans(jobspool.rows("nodes"), "node", "reason", "set_by", "start_known", "end_known") == [
        (1000, 6 * HOUR, "c1", "bad DIMM", "root", True, True)
    ]
    assert states(jobspool, "c1", 2 * HOUR, 3 * HOUR) == [(2 * HOUR, 3 * HOUR, "drained")]
    assert states(jobspool, "c2", -60, 6 * HOUR, "cpus") == [
        (-60, 0, "unknown", None),
        (0, 3300, "up", 8),
        (3300, 5 * HOUR, "unknown", None),
        (5 * HOUR, 6 * HOUR, "up", 8),
    ]
    assert "lab was not polled for 4h 5m" in jobspool("nodes", "-E", iso(T0 + 6 * HOUR)).stderr


def test_without_reasons_a_time_without_polls_is_neither_up_nor_down(jobspool):
    times = [*range(0, HOUR, 300), *range(5 * HOUR, 7 * HOUR, 300)]
    take(jobspool, *polls(times, drained(1000, 6 * HOUR - 10), with_reasons=False))
    assert spans(jobspool.rows("nodes"), "state", "reason", "start_known", "end_known") == [
        (1200, 3300, "drained", None, True, False),
        (5 * HOUR, 6 * HOUR, "drained", None, False, True),
    ]
    assert states(jobspool, "c1", 2 * HOUR, 3 * HOUR, "cpus") == [(2 * HOUR, 3 * HOUR, "unknown", None)]
    table = jobspool("nodes").stdout.decode()
    assert "may have ended later" in table and "may have begun earlier" in table


def test_an_outage_that_outlasts_the_polls_counts_only_up_to_the_last_one(jobspool):
    take(jobspool, *polls(range(0, HOUR + 1, 300), drained(-DAY, DAY)))
    assert spans(jobspool.rows("nodes", "--ongoing"), "seconds", "end_known") == [(-DAY, None, DAY + HOUR, False)]
    assert jobspool.rows("nodes", "-S", iso(T0 + 2 * HOUR)) == []


@pytest.mark.parametrize(("silent_seconds", "end"), [(120, 1200), (1800, 3000)])
def test_a_node_that_does_not_respond_right_after_its_resume(jobspool, silent_seconds, end):
    def rows_at(time):
        return (
            [node("c1", "IDLE+NOT_RESPONDING")] if 0 <= time - 1200 < silent_seconds else drained(600, 1200)(time)[:1]
        )

    take(jobspool, *polls(range(0, HOUR, 60), rows_at))
    assert spans(jobspool.rows("nodes"), "state") == [(600, end, "drained")]


def test_rare_but_regular_polls_have_no_gaps(jobspool):
    times = [*range(0, 9 * HOUR, HOUR), *range(12 * HOUR, 16 * HOUR, HOUR)]
    take(jobspool, *polls(times, drained(HOUR + 5, 5 * HOUR), with_reasons=False))
    assert spans(jobspool.rows("nodes")) == [(2 * HOUR, 5 * HOUR)]
    assert states(jobspool, "c2", 0, 15 * HOUR) == [
        (0, 8 * HOUR, "up"),
        (8 * HOUR, 12 * HOUR, "unknown"),
        (12 * HOUR, 15 * HOUR, "up"),
    ]


def test_an_upgrade_and_a_new_cluster_name_do_not_split_an_outage(jobspool):
    jobspool.configure('[aliases]\nold = "lab"')
    rows_at = drained(1000, 3 * HOUR)
    take(jobspool, *polls(range(0, HOUR, 300), rows_at, with_reasons=False, cluster="old"))
    take(jobspool, *polls(range(2 * HOUR, 4 * HOUR, 300), rows_at))
    assert spans(jobspool.rows("nodes"), "cluster", "reason") == [(1200, 3 * HOUR, "lab", "bad DIMM")]


def test_a_long_outage_is_listed_whole_but_summed_within_the_range(jobspool):
    take(jobspool, *polls(range(0, 12 * DAY, 3 * HOUR), drained(DAY, 11 * DAY), with_reasons=False))
    one_day = ("-S", iso(T0 + 5 * DAY), "-E", iso(T0 + 6 * DAY))
    assert spans(jobspool.rows("nodes", *one_day), "seconds") == [(DAY, 11 * DAY, 10 * DAY)]
    assert [row["seconds"] for row in jobspool.rows("nodes", "--by", "node", *one_day)] == [DAY]


def test_filters_sums_and_the_report(jobspool):
    def rows_at(time):
        c1 = node("c1")
        if 600 <= time < 1200:
            c1 = node("c1", "MIXED+DRAIN", "fan", 600, "ann")
        elif 1200 <= time < 1800:
            c1 = node("c1", "IDLE+DRAIN", "fan", 600, "ann")
        elif 1800 <= time < 2100:
            c1 = node("c1", "DOWN", "=disk\x1b[2J<i>", 1800)
        return [c1, node("c2", "DOWN", "fan", 3000) if time >= 3000 else node("c2"), node("c3", "IDLE+POWERED_DOWN")]

    def starts(*options):
        return [start for start, _ in spans(jobspool.rows("nodes", *options))]

    take(jobspool, *polls(range(0, HOUR + 1, 60), rows_at))
    assert spans(jobspool.rows("nodes"), "state") == [
        (600, 1800, "drained"),
        (1800, 2100, "down"),
        (3000, None, "down"),
    ]
    assert starts("--state", "down") == [1800, 3000] and starts("--reason", "f*") == [600, 3000]
    assert starts("--set-by", "ann") == starts("--min-duration", "15m") == [600]
    assert starts("-N", "c[2-3]") == starts("--ongoing") == starts("-S", iso(T0 + 2100)) == [3000]
    by_node, by_reason = (jobspool.rows("nodes", "--by", field) for field in ("node", "reason"))
    assert [(row["node"], row["outages"], row["seconds"]) for row in by_node] == [("c1", 1, 1500), ("c2", 1, 600)]
    assert (by_reason[0]["reason"], by_reason[0]["seconds"], by_reason[0]["nodes"]) == ("fan", 1800, ["c1", "c2"])
    assert b"\x1b" not in jobspool("nodes", "--by", "node").stdout
    assert b"'=disk" in jobspool("nodes", "--by", "reason", "--format", "csv").stdout
    page = jobspool("report", "--html", "-").stdout.decode()
    assert "out of service: c[1-2]." in page and "[2J&lt;i&gt;" in page
    assert "No states from Slurm" in jobspool("nodes", "-N", "c9").stderr
    assert "cannot be combined" in jobspool("nodes", "--suspect", "--by", "node", code=2).stderr


def test_capacity_follows_the_nodes_history(jobspool):
    def rows_at(time):
        gres = "gpu:a100:2(S:0),shard:a100:8" if time < 600 else "gpu:a100:1,gpu:a100_1g.5gb:7,gpu:v100:2"
        return [node("g1", gres=gres), *[node("c1")] * (300 <= time < HOUR)]

    take(jobspool, *polls(range(0, 2 * HOUR, 300), rows_at))
    assert states(jobspool, "g1", 0, HOUR, "gpus") == [(0, 600, "up", 2), (600, HOUR, "up", 4)]
    assert states(jobspool, "c1", 0, DAY, "cpus", "gpus") == [(300, HOUR, "up", 8, 0)]


def test_the_digests_answer_without_the_polls_records_and_notice_late_ones(jobspool):
    rows_at = drained(HOUR, DAY)
    take(jobspool, *polls(range(0, 2 * DAY, 600), rows_at))
    jobspool("summarise")
    take(jobspool, *polls([HOUR + 30], lambda _: rows_at(0)[1:] + [node("c1", "DOWN", "late", HOUR + 20)]))
    assert "late" in [row["reason"] for row in jobspool.rows("nodes")]
    jobspool("summarise")
    expected = jobspool.rows("nodes")
    for part in (*parts(jobspool.root, "cluster"), *parts(jobspool.root, "nodes")):
        part.chmod(0o644)
        part.write_bytes(b"reading this would be an error")
    assert jobspool.rows("nodes") == expected


def test_sonars_real_cluster_records(jobspool):
    jobspool("import", shared("data/public/sonar/tree/2025/05/03/0+cluzter-slurm.json"))
    rows = jobspool.rows("sql", "SELECT state, seconds FROM node_states WHERE node = 'c1-9' ORDER BY start_time")
    assert [row["state"] for row in rows] == ["up", "unknown"] and rows[0]["seconds"] == 174


@pytest.mark.parametrize("seed", range(6))
def test_intervals_agree_with_the_true_states_in_any_range_with_and_without_digests(jobspool, seed):
    rng = random.Random(seed)
    names, with_reasons = ["c1", "c2", "c10"], seed % 3 > 0
    times = list(itertools.accumulate(rng.choices([600, 7 * HOUR, 30 * HOUR], [100, 1, 1], k=200)))
    truth = {}
    for name in names:
        starts = [0, *sorted(rng.sample(range(1, times[-1]), 12))]
        flags = [rng.choice(["IDLE", "MIXED", "IDLE+DRAIN", "DOWN", "FUTURE"]) for _ in starts]
        truth[name] = starts, flags

    def row_at(name, time):
        starts, flags = truth[name]
        index = bisect.bisect(starts, time) - 1
        return node(name, flags[index], f"r{index}" if "DRAIN" in flags[index] else None, starts[index])

    def intervals(start, end):
        history = state_history(Archive(Store.at(jobspool.root), "lab"), "lab", Query(start=start, end=end))
        return {name: found for name in history.nodes if (found := list(history.intervals(name, start, end)))}

    take(jobspool, *polls(times, lambda time: [row_at(name, time) for name in names], with_reasons=with_reasons))
    whole = intervals(T0 + times[0], T0 + times[-1])
    for name, found in whole.items():
        assert all(earlier.end <= later.start for earlier, later in itertools.pairwise(found))
        for before, after in itertools.pairwise(times):
            row, middle = row_at(name, before), T0 + (before + after) / 2
            shown = [interval.status for interval in found if interval.start <= middle < interval.end]
            if after - before == 600 and row == row_at(name, after):
                expected = status_of_states(row.states)
                assert [status.state for status in shown] == ([expected.state] if expected else [])
                assert all(status.reason == (row.reason if with_reasons else None) for status in shown)
            elif after - before > 600 and shown and shown[0].state != "unknown":
                assert shown[0].reason and shown[0].reason == row_at(name, middle - T0).reason
    ranges = [sorted(T0 + time for time in rng.sample(times, 2)) for _ in range(3)]
    computed = [intervals(*bounds) for bounds in ranges]
    for (start, end), part in zip(ranges, computed, strict=True):
        for name, found in whole.items():
            cut = [(max(i.start, start), min(i.end, end), i.status) for i in found if i.start < end and start < i.end]
            assert part.get(name, []) == cut
    jobspool("summarise")
    assert [intervals(*bounds) for bounds in ranges] == computed


def test_maintenance_and_each_author_have_outages_of_their_own(jobspool):
    phases = [
        node("c1"),
        node("c1", "IDLE+MAINTENANCE+RESERVED"),
        node("c1", "DOWN", "psu", 2 * HOUR, user="ann"),
        node("c1", "DOWN", "psu", 3 * HOUR, user="bo"),
        node("c1", "IDLE+MAINTENANCE+RESERVED"),
        node("c1"),
    ]
    take(jobspool, *polls(range(0, 6 * HOUR, 600), lambda time: [phases[time // HOUR]]))
    found = [(row["state"], row["set_by"], row["seconds"]) for row in jobspool.rows("nodes")]
    assert found == [
        ("maintenance", None, HOUR),
        ("down", "ann", HOUR),
        ("down", "bo", HOUR),
        ("maintenance", None, HOUR),
    ]


def test_one_poll_between_two_gaps_does_not_hide_them(jobspool):
    times = [*range(0, HOUR + 1, 300), 3 * HOUR, *range(5 * HOUR, 6 * HOUR, 300)]
    take(jobspool, *polls(times, drained(3 * HOUR - 60, 3 * HOUR + 60)))
    (row,) = jobspool.rows("nodes")
    assert (row["seconds"], row["end_known"]) == (60, False)


def test_the_time_before_the_first_poll_is_not_a_gap_in_the_polls(jobspool):
    take(jobspool, *polls(range(0, HOUR + 1, 300), drained(1000, 2000)))
    message = jobspool("nodes", "-S", iso(T0 - 5 * DAY), "-E", iso(T0 + HOUR)).stderr
    assert message == f"jobspool: lab has no polls in this time range before {moment(T0):%Y-%m-%d %H:%M} UTC\n"
    assert jobspool("nodes", "-S", iso(T0 - 60), "-E", iso(T0 + HOUR)).stderr == ""
