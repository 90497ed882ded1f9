"""Explanations of generated jobs, for the cases that a real cluster does not give on demand."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from collector.jobs.explain.pending_reasons import meaning_of
from collector.jobs.explain.waited import why_it_waited
from collector.jobs.explain.waits import waits_of
from collector.jobs.output_path import expand_output_path
from collector.jobs.runs import run_of
from spool.records.lifecycle import Lifecycle, LifecycleEvent
from spool.records.times import moment
from tests.collector.jobs.generated_records import GIB, attempt, cgroup, own_record, report, steady_cgroup, step
from tests.support import T0, envelope, iso, line_of

FAILED = {"outcome": "failed", "state": "FAILED"}
NODE_FAIL = {"outcome": "failed", "state": "NODE_FAIL", "hosts": "c[1-3]"}


def explained(jobspool, *lines):
    return {statement["kind"]: statement for statement in report(jobspool, 1, *lines)["explanation"]}


def nodes(seconds, name, *states, **more):
    return own_record("nodes", seconds, groups=[{"names": [name], "states": states} | more])


def end_event(seen, **job):
    job = {"job_id": 1, "submit": T0 - 30, "state": "FAILED"} | job
    return own_record("event", 600, source="slurm", job_id="1", seen=iso(T0 + seen), job=job, raw="end")


@pytest.mark.parametrize(
    ("status", "kind", "words"),
    [
        ({"signal": 7}, "signal", "SIGBUS"),
        ({"exit_code": 135}, "signal", "SIGBUS"),
        ({"signal": 40}, "signal", "signal 40."),
        ({"exit_code": 126}, "command_not_executable", "chmod"),
        ({"exit_code": 255}, "exit_code", "do not say why"),
        ({}, "unknown", "cause is unknown"),
    ],
)
def test_an_exit(jobspool, status, kind, words):
    found = explained(jobspool, attempt(1, 0, 600, **FAILED, **status))
    assert list(found) == [kind] and words in found[kind]["text"]


@pytest.mark.parametrize(("seen", "is_in_doubt"), [(630, False), (90_000, True)])
def test_an_exit_code_that_only_sacct_gave_may_have_lost_its_top_bit(jobspool, seen, is_in_doubt):
    found = explained(jobspool, attempt(1, 0, 600, **FAILED, exit_code=11), end_event(seen))
    assert ("SIGSEGV" in found["exit_code"]["text"]) == is_in_doubt


def test_another_sites_uid_is_not_given_a_name_of_this_machine(jobspool):
    job = attempt(1, 0, 600, outcome="cancelled", state="CANCELLED", cancelled_by=1)
    assert explained(jobspool, job, end_event(630, uid=5000))["cancelled"]["text"].endswith("another user with uid 1.")


def test_steps_that_were_stopped_with_the_job_did_not_fail(jobspool):
    steps = [step("0", state="CANCELLED", signal=9), step("1", state="FAILED", exit_code=143)]
    job = attempt(1, 0, 600, outcome="timeout", state="TIMEOUT", steps=steps)
    assert "failed_step" not in explained(jobspool, job)


@pytest.mark.parametrize(
    ("record", "words"),
    [
        (nodes(620, "c[2,9]", "DOWN", reason="fan"), 'Node c2 went down. Slurm\'s reason is "fan".'),
        (nodes(30_000, "c2", "DOWN", reason="fan", reason_time=iso(T0 + 601)), '"fan"'),
        (nodes(30_000, "c2", "DOWN", reason="fan", reason_time=iso(T0 + 29_000)), "do not say which"),
        (nodes(620, "c2", "DRAIN", reason="kernel update"), "do not say which"),
        (line_of(envelope("cluster", T0 + 620, nodes=[{"names": ["c3"], "states": ["DOWN"]}])), "Node c3 went down"),
    ],
)
def test_which_node_failed(jobspool, record, words):
    statement = explained(jobspool, attempt(1, 0, 600, **NODE_FAIL), record)["node_failure"]
    assert words in statement["text"] and statement["site_fault"]


def test_a_node_that_went_down_as_a_job_failed_is_only_a_possible_cause(jobspool):
    found = explained(jobspool, attempt(1, 0, 600, **FAILED, exit_code=1), nodes(900, "c1", "DOWN", reason="fan"))
    assert "may be the cause" in found["node_down_nearby"]["text"] and not found["node_down_nearby"]["site_fault"]


@pytest.mark.parametrize(
    ("cores", "rates", "kinds"),
    [
        (1, {"io_stall_seconds": 0.6}, ["io_pressure"]),
        (1, {"memory_stall_seconds": 0.6}, ["memory_pressure"]),
        (1, {"cpu_stall_seconds": 0.6}, ["cpu_contention", "cpu_binding"]),
        (4, {"cpu_stall_seconds": 0.6}, ["too_many_threads"]),
        (1, {"cpu_stall_seconds": 0.1}, ["none"]),
    ],
)
def test_pressure(jobspool, cores, rates, kinds):
    found = explained(jobspool, attempt(1, 0, 600), *steady_cgroup("c1", 1, 0, 600, cores, GIB, **rates))
    assert list(found) == ["succeeded", *kinds]


def test_without_samples_it_is_not_said_that_nothing_slowed_the_job(jobspool):
    assert list(explained(jobspool, attempt(1, 0, 600))) == ["succeeded", "unmeasured"]


def pending_run(changes, eligible, start):
    """`changes` has the time and the reason of each. The job was submitted at time 0."""
    events = [LifecycleEvent(moment(T0 + time), "PENDING", detail=reason) for time, reason in changes]
    lifecycle = Lifecycle(moment(T0), "lab", source="slurm", job_id="1", submit_time=moment(T0), events=events)
    lifecycle.eligible_time = None if eligible is None else moment(T0 + eligible)
    lifecycle.start_time, lifecycle.outcome = (None, "pending") if start is None else (moment(T0 + start), "running")
    return run_of(lifecycle, "lab", whole=True)


@pytest.mark.parametrize(
    ("changes", "eligible", "expected"),
    [
        ([], 0, {"None": 1000}),
        ([], 400, {"NotEligible": 400, "None": 600}),
        ([(0, "Priority")], 400, {"NotEligible": 400, "Priority": 600}),
        ([(0, "Dependency"), (450, "Priority")], 400, {"Dependency": 400, "Priority": 600}),
        ([(0, "JobHeldUser")], 400, {"JobHeldUser": 400, "None": 600}),
        ([(0, "Priority"), (100, "JobHeldAdmin"), (450, "Priority")], 400, {"Priority": 700, "JobHeldAdmin": 300}),
        ([(0, "ReqNodeNotAvail, UnavailableNodes:c1")], 0, {"ReqNodeNotAvail": 1000}),
    ],
)
def test_the_time_under_each_reason(changes, eligible, expected):
    waits = waits_of(pending_run(changes, eligible, 1000), T0 + 1000, T0 + 5000)
    assert {wait.reason: wait.seconds for wait in waits} == expected


TIMES = st.integers(-100, 2000)
REASONS = st.sampled_from([None, "Priority", "Dependency", "BeginTime", "JobHeldUser"])


@given(st.lists(st.tuples(TIMES, REASONS), max_size=6), st.none() | TIMES, st.none() | st.integers(1, 2000))
def test_the_waits_add_up_to_the_whole_wait(changes, eligible, start):
    run = pending_run(changes, eligible, start)
    waits = waits_of(run, run.start, T0 + 1500)
    assert sum(wait.seconds for wait in waits) == (start or 1500)
    assert all(wait.seconds >= 0 for wait in waits)
    assert sum(wait.ongoing for wait in waits) == (start is None)


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("QOSMaxJobsPerUserLimit", "owner's other jobs"),
        ("QOSMaxWallDurationPerJobLimit", "limit for one job"),
        ("AssocGrpCPUMinutesLimit", "too few hours"),
        ("AssocGrpCPURunMinutesLimit", "a limit of its owner or its account"),
        ("Nodes required for job are DOWN, DRAINED or reserved", "down, drained or reserved"),
    ],
)
def test_a_family_of_reasons(code, words):
    assert words in meaning_of(code).text


@pytest.mark.parametrize(
    ("path", "expected"),
    [("%x-%A_%3a.out", "/w/run-7_002.out"), ("/o/%u/%j.%N.100%%", "/o/ann/9.%N.100%"), ("/a\\%j", "/a\\%j")],
)
def test_an_output_path(path, expected):
    job = Lifecycle(moment(T0), "lab", job_id="9", name="run", user="ann", array_job_id=7, array_task_id=2)
    job.work_directory, job.output_path = "/w", path
    assert expand_output_path(job) == expected


def test_a_timeout_with_a_known_cause_is_not_said_to_have_hung(jobspool):
    job = attempt(1, 0, 600, outcome="timeout", state="TIMEOUT")
    found = explained(jobspool, job, *steady_cgroup("c1", 1, 0, 600, 0.01, GIB, io_stall_seconds=0.9))
    assert list(found) == ["timeout", "io_pressure"]


def test_a_job_that_used_up_a_whole_node_is_not_the_sites_fault(jobspool):
    job = attempt(1, 0, 600, had="cpu=4,mem=64G", outcome="failed", state="OUT_OF_MEMORY")
    readings = [*steady_cgroup("c1", 1, 0, 540, 1, 63 * GIB), cgroup("c1", 595, 1, oom_kills=1, limit_ooms=0)]
    assert not explained(jobspool, job, *readings)["out_of_memory"]["site_fault"]


def test_the_highest_measured_use_is_no_lower_than_the_peak_of_a_step(jobspool):
    steps = [step("0", max_rss_kb=64 * GIB, user_cpu_seconds=600)]
    job = attempt(1, 0, 600, had="cpu=4,mem=64G", outcome="failed", state="OUT_OF_MEMORY", steps=steps)
    found = explained(jobspool, job, *steady_cgroup("c1", 1, 0, 600, 1, 62 * GIB))
    assert "Highest measured use: 64 GiB." in found["out_of_memory"]["text"]


def test_a_step_names_its_signal_when_a_kill_explains_the_job(jobspool):
    job = attempt(1, 0, 600, **FAILED, exit_code=137, steps=[step("0", end=590, state="FAILED", exit_code=137)])
    found = explained(jobspool, job, cgroup("c1", 595, 1, oom_kills=1, limit_ooms=1))
    assert list(found) == ["out_of_memory", "failed_step"]
    assert found["failed_step"]["text"].endswith("with signal 9 (SIGKILL, a forced kill).")


def on_dependency(dependency, start):
    run = pending_run([(0, "Dependency")], None, start)
    run.lifecycle.dependency = dependency
    statements = why_it_waited(run, waits_of(run, run.start, T0 + 5000), other_jobs=lambda _: [])
    return [statement.text for statement in statements if statement.kind == "depends_on"]


@pytest.mark.parametrize(("start", "needs", "verb"), [(None, "needs", "is"), (1000, "needed", "was")])
def test_a_dependency_is_in_the_present_tense_while_the_job_waits(start, needs, verb):
    first, whole = on_dependency("afterok:7,singleton", start)
    assert first.startswith(f"It {needs} job 7 to succeed.")
    assert whole == f'Its whole dependency {verb} "afterok:7,singleton".'


@pytest.mark.parametrize("separator", ["?", ","])
def test_alternative_dependencies_are_not_said_to_be_all_needed(separator):
    texts = on_dependency(f"afterok:7{separator}afterok:8", None)
    assert texts[-1].endswith("Any one of its conditions is enough.") == (separator == "?")
