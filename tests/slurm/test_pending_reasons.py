"""Counting pending jobs by Slurm's reason code."""

import pytest

from collector.queue.from_slurm import summarise_slurm
from slurm.queue import count_pending_reasons, read_jobs, reason_code
from spool.records.times import moment


def squeue_showing(*rows):
    """Return a stand-in for squeue that prints the requested columns of these rows."""

    def run(command):
        if "-O" not in command:
            return b""
        columns = [column.split(":") for column in command[-1].split(",")]
        return "".join("".join(row.get(name, "") + mark for name, mark in columns) + "\n" for row in rows).encode()

    return run


def row(job_id, reason, state="PENDING", tasks=""):
    return {"JobID": str(job_id), "JobArrayID": f"{job_id}{tasks}", "State": state, "Reason": reason}


@pytest.mark.parametrize(
    ("reason", "code"),
    [
        ("Priority", "Priority"),
        ("ReqNodeNotAvail, UnavailableNodes:c1", "ReqNodeNotAvail"),
        ("ReqNodeNotAvail(Unavailable:c1)", "ReqNodeNotAvail"),
        (
            "Nodes required for job are DOWN, DRAINED or reserved",
            "Nodes required for job are DOWN, DRAINED or reserved",
        ),
        ("launch failed requeued held", "launch failed requeued held"),
        ("", "None"),
    ],
)
def test_a_reason_is_reduced_to_its_code(reason, code):
    assert reason_code(reason) == code


def test_pending_jobs_and_array_tasks_are_counted_by_reason():
    run = squeue_showing(
        row(1, "Priority"),
        row(2, "ReqNodeNotAvail, UnavailableNodes:c1"),
        row(3, "ReqNodeNotAvail, UnavailableNodes:c2"),
        row(4, "JobArrayTaskLimit", tasks="_[1-99:2%1]"),
        row(5, "None", state="RUNNING"),
    )
    counts = count_pending_reasons(read_jobs(run, 0, pytest.fail))
    assert list(counts.items()) == [("JobArrayTaskLimit", 50), ("ReqNodeNotAvail", 2), ("Priority", 1)]


def test_tasks_with_different_reasons_stay_one_element():
    rows = [
        row(number, reason) | {"JobArrayID": f"7_{number}"} for number, reason in enumerate(("Priority", "Resources"))
    ]
    queue = summarise_slurm(read_jobs(squeue_showing(*rows), 0, pytest.fail), {}, moment(0), "lab", None)
    assert (queue.workByStatus["Available"].num_elem, queue.workByStatus["Available"].sum_jobs) == (1, 2)
