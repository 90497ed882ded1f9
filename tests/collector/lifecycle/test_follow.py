"""Run directories, and `lifecycle --follow`."""

import json
import shutil
import signal
from contextlib import contextmanager

import pytest

from tests.collector.jobs.generated_records import attempt, take
from tests.support import DATA, T0, iso, restore_ctrl_c, wait_for

RUN = DATA / "condor/07-multiproc"


@contextmanager
def following(jobspool, tmp_path, *arguments):
    """Start the command, and yield it with a function that waits for its next rows."""
    path = tmp_path / "printed"
    with path.open("wb") as printed:
        command = ["lifecycle", "--follow", "--format", "json", *arguments]
        process = jobspool.start(*command, stdout=printed, preexec_fn=restore_ctrl_c)

    def rows(count):
        wait_for(lambda: path.read_bytes().count(b"\n") >= count, f"{count} rows")
        return [(row["job_id"], row["outcome"]) for row in map(json.loads, path.read_bytes().splitlines())]

    yield process, rows


def test_a_run_directory_stands_for_its_logs_and_those_of_its_sub_dags(jobspool, tmp_path):
    run = shutil.copytree(RUN, tmp_path / "run[1]")
    shutil.copytree(DATA / "condor/01-success", run / "sub")
    (run / "nodes.log").rename(run / "w.dag.nodes.log")
    logs = [run / name for name in ("jobstate.log", "w.dag.nodes.log", "sub/jobstate.log", "sub/nodes.log")]
    rows = jobspool.rows("lifecycle", run)
    assert rows == jobspool.rows("lifecycle", *logs)
    assert {row["workflow"] for row in rows} == {str(run), str(run / "sub")}


def test_a_directory_without_logs_is_an_error(jobspool, tmp_path):
    assert f"{tmp_path} has no file named *jobstate.log" in jobspool("lifecycle", tmp_path, code=2).stderr


@pytest.mark.parametrize("arguments", [["-"], ["--to", "1h"], ["--rebuild"], [RUN, "--format", "netlogger"]])
def test_what_cannot_be_followed(jobspool, arguments):
    jobspool("lifecycle", "--follow", *arguments, code=2)


def test_following_prints_each_change_once_and_ends_with_dagman(jobspool, tmp_path):
    run = tmp_path / "run"
    run.mkdir()

    def append(text):
        with (run / "jobstate.log").open("a") as log:
            log.write(text)

    with following(jobspool, tmp_path, run) as (process, rows):
        append(f"{T0} INTERNAL *** DAGMAN_STARTED 1.0 ***\n{T0} A SUBMIT 2.0 - - 1\n{T0} B SUBMIT 3")
        assert rows(1) == [("2.0", "pending")]
        append(f"1.0 - - 2\n{T0} A EXECUTE 2.0 - - 1\n{T0} INTERNAL *** DAGMAN_FINISHED 3 ***\n")  # it will restart
        assert rows(3)[1:] == [("2.0", "running"), ("31.0", "pending")]
        append(f"{T0} A JOB_SUCCESS 0 - - 1\n{T0} B JOB_FAILURE 1 - - 2\n{T0} INTERNAL *** DAGMAN_FINISHED 1 ***\n")
        assert process.wait(60) == 0
        assert rows(5)[3:] == [("2.0", "succeeded"), ("31.0", "failed")]


def test_following_the_archive(jobspool, tmp_path):
    take(jobspool, attempt(1, 0, None), attempt(2, 0, 60, user="bo"))
    with following(jobspool, tmp_path, "--from", iso(T0), "--user", "ann") as (process, rows):
        assert rows(1) == [("1", "running")]
        take(jobspool, attempt(1, 0, 60, revision=1), attempt(3, 0, 60, user="bo"))
        assert rows(2) == [("1", "running"), ("1", "succeeded")]
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 128 + signal.SIGINT
