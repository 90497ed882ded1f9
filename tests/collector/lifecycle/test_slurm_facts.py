"""The details, the sizes and the exit status of Slurm attempts."""

import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slurm import hostlist
from tests.collector.lifecycle.test_slurm_attempts import change, fold, hook, seconds


def row(state, submit, start, end, nodes, cpu_seconds, **fields):
    """Return the event of a row in accounting. Each node has 16 CPUs."""
    resources = f"cpu={16 * hostlist.size(nodes)}"
    fields |= {"user_cpu_seconds": cpu_seconds, "system_cpu_seconds": 0, "accounted": True}
    return change(end, state, submit, start=start, end=end, nodes=nodes, allocated_resources=resources, **fields)


def sizes(attempt):
    return [(seconds(p.start_time), seconds(p.end_time), *p.hosts, p.allocated_resources) for p in attempt.periods]


def test_details_come_from_whichever_change_has_them():
    (attempt,) = fold(
        change(0, "PENDING", dependency="afterok:1,afterok:2", output_path="/w/out", work_directory="/w"),
        row("NODE_FAIL", 0, 5, 9, "c1", 3, group="g", submit_line="sbatch", failed_node="c1", consumed_energy_joules=8),
        change(9, "CANCELLED", 5, step="batch", start=5, end=9, ave_cpu_seconds=3, tres_usage="cpu=00:00:03"),
    )
    assert (attempt.dependency, attempt.output_path, attempt.work_directory) == ("afterok:1,afterok:2", "/w/out", "/w")
    assert (attempt.group, attempt.submit_line, attempt.failed_node) == ("g", "sbatch", "c1")
    assert (attempt.consumed_energy_joules, attempt.periods) == (8, [])
    assert (attempt.steps[0].ave_cpu_seconds, attempt.steps[0].tres_usage) == (3, "cpu=00:00:03")


@pytest.mark.parametrize("start_of_second_row", [60, 3060])
def test_a_job_that_shrinks(start_of_second_row):
    (attempt,) = fold(
        change(60, "RUNNING", start=60, nodes="n[1-3]"),
        change(3065, "RUNNING", start=60, nodes="n1"),  # squeue shows the resize before sacct does
        row("RESIZING", 0, 60, 3060, "n[1-3]", 140_000, consumed_energy_joules=5, suspended_seconds=10),
        change(3060, "RESIZING", 60, step="batch", start=60, end=3060, user_cpu_seconds=0, exit_code=0),
        row("COMPLETED", 3060, start_of_second_row, 3660, "n1", 900, consumed_energy_joules=2, suspended_seconds=0),
    )
    assert sizes(attempt) == [(60, 3060, "n[1-3]", "cpu=48"), (3060, 3660, "n1", "cpu=16")]
    assert (attempt.hosts, attempt.allocated_resources, attempt.run_seconds) == (["n[1-3]"], "cpu=16", 3590)
    assert (attempt.user_cpu_seconds, attempt.consumed_energy_joules) == (140_900, 7)
    assert [period.suspended_seconds for period in attempt.periods] == [10, 0]
    assert (attempt.steps[0].user_cpu_seconds, attempt.steps[0].exit_code) == (None, None)


def test_cpu_time_that_a_resize_lost_is_unknown():
    (attempt,) = fold(row("RESIZING", 0, 1, 5, "n[1-3]", 0), row("COMPLETED", 5, 5, 9, "n1", 0))
    assert (attempt.user_cpu_seconds, attempt.system_cpu_seconds) == (None, None)


def test_the_last_period_of_a_running_job_is_open():
    running = change(5, "RUNNING", 5, start=5, nodes="n[1-4]", allocated_resources="cpu=64")
    (attempt,) = fold(row("RESIZING", 0, 1, 5, "n1", 3), running)
    assert sizes(attempt) == [(1, 5, "n1", "cpu=16"), (5, None, "n[1-4]", "cpu=64")]
    assert (attempt.outcome, attempt.hosts, attempt.user_cpu_seconds) == ("running", ["n[1-4]"], None)


def test_without_accounting_the_sizes_come_from_the_queue():
    large = {"start": 1, "nodes": "n[1-3]", "allocated_resources": "cpu=3"}
    small = {"start": 1, "nodes": "n1", "allocated_resources": "cpu=1"}
    started, done = change(1, "RUNNING", **large), change(90, "COMPLETED", end=90, **small)
    (resized,) = fold(started, change(60, "RUNNING", **small), done)
    assert sizes(resized) == [(1, 60, "n[1-3]", "cpu=3"), (60, 90, "n1", "cpu=1")]
    (cleaning_up,) = fold(started, change(60, "COMPLETING", **small))
    assert cleaning_up.periods == []


@given(st.lists(st.tuples(st.integers(1, 99), st.integers(1, 9), st.integers(1, 999)), min_size=2, max_size=5))
def test_periods_cover_the_run_and_each_rows_cpu_time_counts_once(parts):
    durations, node_counts, cpu_times = zip(*parts, strict=True)
    times = list(itertools.accumulate(durations, initial=1))
    events = []
    for (start, end), node_count, cpu_seconds in zip(itertools.pairwise(times), node_counts, cpu_times, strict=True):
        state = "COMPLETED" if end == times[-1] else "RESIZING"
        events += [row(state, start, start, end, f"n[1-{node_count}]", cpu_seconds)] * 2
    (attempt,) = fold(*reversed(events))
    assert [(start, end) for start, end, _, _ in sizes(attempt)] == list(itertools.pairwise(times))
    assert attempt.user_cpu_seconds == sum(cpu_times)
    assert hostlist.size(",".join(attempt.hosts)) == max(node_counts)


def test_archived_placeholders_and_signal_125_are_not_facts():
    status = {"start": 1, "end": 9, "exit_code": 0, "signal": 125, "nodes": "c1"}
    (attempt,) = fold(
        change(9, "OUT_OF_MEMORY", account="(null)", qos="Unknown", **status),
        change(9, "OUT_OF_MEMORY", 1, step="batch", **status),
        hook(1, "prolog_slurmctld", account="(null)"),
    )
    (step,) = attempt.steps
    assert (attempt.account, attempt.qos, attempt.signal, attempt.exit_code) == (None,) * 4
    assert (step.signal, step.exit_code, attempt.outcome) == (None, None, "failed")


def test_a_job_that_only_hooks_saw_run_out_of_memory_has_failed_without_a_signal():
    placeholders = dict.fromkeys(("name", "user", "account", "partition", "nodes"), "(null)")
    (attempt,) = fold(hook(9, "epilog", exit_code=0, signal=125, array_task_id=0xFFFFFFFE, **placeholders))
    assert (attempt.outcome, attempt.signal, attempt.exit_code, attempt.hosts) == ("failed", None, None, ["c1"])
    assert (attempt.name, attempt.user, attempt.account, attempt.site, attempt.array_task_id) == (None,) * 5
