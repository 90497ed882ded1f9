"""How the poll archives the details of jobs, resized jobs, and `nodes` records."""

from msgspec.structs import replace

from slurm.backend import Answer, NodeRow
from spool.records.decode import decode
from spool.records.nodes import Nodes
from spool.records.times import DAY, HOUR
from tests.collector.polling.scripted_slurm import ended, job
from tests.support import T0

DETAILS = {"group": "chem", "work_directory": "/work", "submit_line": "sbatch a", "tres_usage": "cpu=00:01:00"}


def test_an_upgrade_archives_no_job_again_but_keeps_a_waiting_jobs_dependency(slurm):
    out_of_memory = replace(ended(2, T0 + 50), state="OUT_OF_MEMORY", exit_code=None)
    slurm.live = [job(1, "PENDING", reason="Dependency")]
    slurm.database = [replace(out_of_memory, exit_code=0, signal=125, account="(null)")]
    slurm.poll()
    before = slurm.lines("event"), slurm.lines("jobs")
    slurm.live = [job(1, "PENDING", reason="Dependency", dependency="afterok:9", **DETAILS)]
    slurm.database = [replace(out_of_memory, **DETAILS)]
    slurm.poll()
    assert (slurm.lines("event"), slurm.lines("jobs")) == before
    slurm.live = [job(1, "PENDING", reason="Priority", **DETAILS)]
    slurm.poll()
    assert slurm.latest()[1, ""] == replace(slurm.live[0], dependency="afterok:9")


def test_a_dependency_is_kept_as_its_conditions_are_fulfilled(slurm):
    for dependency in ("afterok:8,afterok:9", "afterok:9", None):
        slurm.live = [job(1, "PENDING", dependency=dependency)]
        slurm.poll()
        slurm.lose_state()
    slurm.live = []
    slurm.database = [replace(ended(1, slurm.now), submit=T0)]
    slurm.poll()
    assert slurm.events() == [(1, "PENDING"), (1, "COMPLETED")]
    assert slurm.latest()[1, ""].dependency == "afterok:8,afterok:9"


def test_the_tasks_of_an_array_get_its_dependency(slurm):
    slurm.live = [job(1, "PENDING", array_job_id=1, array_tasks="0-1", dependency="afterok:9")]
    slurm.poll()
    slurm.live = [job(2 - task, "RUNNING", array_job_id=1, array_task_id=task, start=T0 + 130) for task in (0, 1)]
    slurm.poll()
    assert [task.dependency for task in slurm.latest().values()] == ["afterok:9"] * 2


def test_sensitive_fields_are_not_archived_again_once_they_are_switched_off(slurm):
    slurm.live = [job(1, "PENDING", **DETAILS)]
    slurm.poll()
    slurm.live = [job(1, "RUNNING", start=T0 + 130)]
    slurm.poll()
    latest = slurm.latest()[1, ""]
    assert (latest.group, latest.work_directory, latest.submit_line) == ("chem", None, None)


def test_a_job_that_was_resized_before_the_first_poll_gets_its_earlier_rows_and_steps(slurm):
    start, resize = T0 - 9 * HOUR, T0 - 5 * HOUR
    slurm.database = [
        job(1, "COMPLETED", start - 99 * DAY, start=start - 99 * DAY, end=start - 98 * DAY),  # an older job
        job(1, "RESIZING", start, start=start, end=resize),
        job(1, "COMPLETED", resize, start=resize, end=T0),
        job(1, "COMPLETED", start, step="batch", start=start, end=T0),
    ]
    slurm.poll()
    assert sorted(slurm.events()) == [(1, "COMPLETED"), (1, "COMPLETED"), (1, "RESIZING")]


def test_nodes_are_archived_when_they_change_and_daily(slurm):
    def poll(rows, after=60):
        slurm.nodes = lambda: Answer(rows)
        slurm.poll(after)
        return [decode(line, Nodes) for line in slurm.lines("nodes")]

    assert poll([]) == []
    idle = [NodeRow(name, partition, ("IDLE",), cpus=4) for name in ("c1", "c2", "c3") for partition in "ab"]
    (first,) = poll(idle)
    assert [(group.names, group.cpus) for group in first.groups] == [(["c[1-3]"], 4)]
    assert poll(idle[::-1]) == [first]
    drained = [*idle[:4], NodeRow("c3", "a", ("IDLE", "DRAIN"), reason="a|b", reason_time=T0)]
    _, second = poll(drained)
    assert [(group.names, group.reason) for group in second.groups] == [(["c[1-2]"], None), (["c3"], "a|b")]
    assert poll(drained, after=DAY)[2].groups == second.groups
