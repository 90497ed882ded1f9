"""Generated series whose totals are known."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from collector.summaries.cpu import used_between
from spool.records.sonar import SampleProcess
from tests.collector.jobs.generated_records import GIB, attempt, process, sample, steady, take
from tests.support import T0, iso


def only(jobspool, *arguments):
    """`job` and `jobs` must agree."""
    (row,) = jobspool.rows("job", *arguments)
    (listed,) = (r for r in jobspool.rows("jobs") if (r["job_id"], r["attempt"]) == (row["job_id"], row["attempt"]))
    assert listed == {name: row[name] for name in listed}
    return row


def test_totals_hold_across_hours_and_a_gap(jobspool):
    gap = range(3300, 3900)
    take(jobspool, *steady("c1", 7, 1800, 9000, 2, skip=gap), *steady("c2", 7, 1800, 9000, 0.5, 2 * GIB))
    row = only(jobspool, "7")
    assert (row["job_id"], row["nodes"], row["cpu_seconds"], row["peak_memory_kb"]) == (
        "7",
        ["c1", "c2"],
        18000,
        3 * GIB,
    )
    assert (row["busy_cores"], row["source"], row["cpu_efficiency"]) == (2.5, "samples", None)
    assert row["coverage"] == pytest.approx(1 - 10 / 240, abs=0.001)
    assert row["missing"][-1] == "No samples from c1 for 10m: its agent was silent."


def test_a_reboot_and_a_reused_pid_restart_the_count(jobspool):
    series = [(60, 50, 0), (120, 110, 0), (180, 5, 0), (240, 65, 0), (900, 200, 500), (960, 260, 501)]
    take(jobspool, *(sample("c1", time, {7: [process(9, cpu)]}, boot=T0 + boot) for time, cpu, boot in series))
    row = only(jobspool, "7")
    assert row["cpu_seconds"] == 110 + 65 + 260
    assert row["missing"][-1].endswith("it rebooted.")


def test_the_peak_is_that_of_one_time_though_nodes_sample_a_little_apart(jobspool):
    memory = {("c1", 0): (9, 1, 1), ("c2", 2): (1, 9, 2), ("c3", -1): (1, 2, 8)}
    lines = [
        sample(node, 3540 + 60 * n + offset, {7: [process(9, n, size), process(10, n, 100)]})
        for (node, offset), sizes in memory.items()
        for n, size in enumerate(sizes)
    ]
    take(jobspool, *lines)
    assert only(jobspool, "7")["peak_memory_kb"] == 312


def test_a_process_group_is_not_a_job(jobspool):
    take(jobspool, *steady("c1", 7, 0, 120), *(sample("c2", 60, {n: [process(n, 999)]}, epoch=5 + n) for n in (7, 8)))
    assert (only(jobspool, "7")["cpu_seconds"], len(jobspool.rows("jobs"))) == (120, 1)
    assert "Job 8 not found" in jobspool("job", "8", code=1).stderr


def test_each_attempt_has_its_own_samples(jobspool):
    first = attempt(7, 0, 600, outcome="requeued", state="REQUEUED")
    take(jobspool, first, attempt(7, 660, 1860, attempt=2), *steady("c1", 7, 0, 600), *steady("c1", 7, 660, 1860, 3))
    assert [only(jobspool, "7", *more)["cpu_seconds"] for more in ((), ("--attempt", "1"))] == [3600, 600]
    assert "no attempt 3. Its attempts are: 1, 2" in jobspool("job", "7", "--attempt", "3", code=1).stderr


def test_hours_are_those_of_the_time_asked_for(jobspool):
    lines = [attempt(1, 0, 7200, cpu=7200), attempt(2, 0, 7200, "c2", "cpu=2,gres/gpu=2"), attempt(3, 0, 3600, "c3")]
    take(jobspool, *lines, *steady("c2", 2, 0, 7200, 1.5, gpu=[50]))
    for more, share, unmeasured in (((), 1, 4), (("--from", iso(T0 + 5400)), 0.25, 0)):
        (total,) = jobspool.rows("jobs", "--by", "account", *more)
        hours = [total[f"{kind}_{what}_hours"] for what in ("core", "gpu") for kind in ("used", "wasted")]
        assert hours == pytest.approx([5 * share, 7 * share, 1 * share, 3 * share], rel=0.001)
        assert (total["account"], total["unmeasured_core_hours"]) == ("bio", unmeasured)


def test_a_child_that_a_scan_missed_is_counted_once():
    shell, child = SampleProcess(pid=2, ppid=1), SampleProcess(pid=3, ppid=2, cpu_time=5000)
    used, unreaped = used_between([shell, child], [shell], {}, 60)
    assert (used, used_between([shell], [SampleProcess(pid=2, ppid=1, cpu_time=5020)], unreaped, 60)) == (0, (20, {}))


def as_sampled(tree, rollup):
    parents, groups = {p["ppid"] for p in tree.values()}, {}
    for pid, p in tree.items():
        groups.setdefault((p["ppid"], p["cmd"]) if rollup and pid not in parents else pid, []).append(pid)
    return [
        SampleProcess(
            cmd=tree[pids[0]]["cmd"],
            pid=pids[0] * (len(pids) == 1),
            ppid=tree[pids[0]]["ppid"],
            cpu_time=sum(tree[pid]["cpu"] for pid in pids),
            rolledup=len(pids) - 1,
        )
        for pids in groups.values()
    ]


@pytest.mark.parametrize("rollup", [False, True])
@settings(max_examples=300)
@given(rng=st.randoms(use_true_random=True))
def test_any_tree_of_processes_that_reap_their_children_gives_the_true_total(rollup, rng):
    tree = {2: {"ppid": 1, "cmd": "sh", "cpu": 0}}
    true, counted, before, unreaped, next_pid = 0, 0, [], {}, 3
    for _ in range(25):
        for _ in range(rng.randrange(4)):
            leaves = sorted(tree.keys() - {p["ppid"] for p in tree.values()} - {2})
            if leaves and rng.random() < 0.45:
                ended = tree.pop(rng.choice(leaves))
                tree[ended["ppid"]]["cpu"] += ended["cpu"]
            else:
                tree[next_pid] = {"ppid": rng.choice(sorted(tree)), "cmd": rng.choice("ab"), "cpu": 0}
                next_pid += 1
            for p in tree.values():
                work = rng.choice((0, 20))
                p["cpu"] += work
                true += work
        after = as_sampled(tree, rollup)
        used, unreaped = used_between(before, after, unreaped, 60)
        counted += used
        before = after
    assert counted == true


def test_the_time_of_tasks_whose_parent_is_outside_the_job_is_kept(jobspool):
    def ranks(count, each):
        return {
            7: [process(0, count * each, rolledup=count - 1, ppid=99)] if count > 1 else [process(5, each, ppid=99)]
        }

    steps = [ranks(4, 60), ranks(4, 120), ranks(2, 180), ranks(1, 240), ranks(4, 30), {7: [process(6, 10, cmd="b")]}]
    take(jobspool, *(sample("c1", 60 * n, jobs) for n, jobs in enumerate(steps)))
    assert only(jobspool, "7")["cpu_seconds"] == 2 * 120 + 180 + 240 + 4 * 30 + 10


def test_a_member_that_is_replaced_and_a_process_that_one_scan_missed_count_once(jobspool):
    def jobs(time):
        ranks = process(0, 10 * time - 3000 * (time >= 3000), rolledup=9, ppid=99)
        return {1: [ranks], 2: [process(pid, time) for pid in (10, 11) if (pid, time) != (10, 1800)]}

    take(jobspool, *(sample("c1", time, jobs(time)) for time in range(60, 3601, 60)))
    assert [only(jobspool, job)["cpu_seconds"] for job in "12"] == [pytest.approx(36000, rel=0.002), 7200]


def test_two_samplers_on_one_node_make_no_gaps(jobspool):
    times = [time + lag for time in range(0, 3600, 300) for lag in (0, 2)]
    take(jobspool, *(sample("c1", time, {7: [process(9, time)]}) for time in times))
    assert only(jobspool, "7")["coverage"] == 1
