import cProfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from collector.lifecycle.attempts import attempts_of_events
from collector.lifecycle.clock import Clock
from collector.lifecycle.current import current
from collector.lifecycle.derive import derive
from collector.lifecycle.summary import summarise
from collector.polling.records import event_record
from spool.batch import deliver
from spool.query import Query
from spool.reader import read
from spool.records.decode import decode
from spool.records.event import Event, PolledJob
from spool.records.hook import Hook
from spool.records.lifecycle import Lifecycle
from spool.records.record import make_record
from spool.records.times import DAY, moment
from tests.support import T0, epoch, wait_for


def change(at, state, submit=0, **fields):
    times = {name: T0 + fields.pop(name) for name in ("start", "end", "eligible") if name in fields}
    job = PolledJob(42, T0 + submit, state, **times, **fields)
    return decode(event_record("lab", job, T0 + at, T0 + at + 0.5).line, Event)


def hook(at, kind, node="c1", restarts=0, **fields):
    return Hook(moment(T0 + at), "lab", node, kind, "42", restarts, **fields)


def fold(*facts):
    return attempts_of_events(facts, Clock())


def seconds(time):
    return time and round(time.timestamp() - T0, 3)


def hook_times(attempt):
    return {h.node: (seconds(h.prolog_time), seconds(h.epilog_time)) for h in attempt.hooks}


REQUEUED = [
    change(0, "PENDING", restarts=0),
    change(10, "RUNNING", start=10, nodes="c[1-2]", restarts=0),
    change(11, "COMPLETED", submit=11, step="0", start=11, end=12, exit_code=0),
    change(50, "COMPLETING", start=10, restarts=1),
    change(50, "REQUEUED", start=10, end=50, exit_code=0, restarts=1, accounted=True, nodes="c[1-2]"),
    change(51, "PENDING", submit=51, restarts=1, reason="BeginTime"),
    change(80, "FAILED", submit=51, start=53, end=80, exit_code=9, restarts=1, accounted=True, nodes="c1"),
    change(80, "FAILED", submit=53, step="batch", start=53, end=80, exit_code=9),
    hook(10, "prolog_slurmctld", "head"),
    hook(10.2, "prolog", gpus=[0, 1]),
    hook(50.1, "epilog", restarts=1),
    hook(54, "epilog", "c2", restarts=1),  # it ran no prolog, and its clock is ahead
    hook(50.2, "epilog_slurmctld", "head", restarts=1),
    hook(53, "prolog", restarts=1, gpus=[3]),
    hook(80, "epilog", restarts=1, exit_code=137),
]


def test_a_requeue_is_two_attempts_each_with_its_own_hooks_and_steps():
    first, second = fold(*REQUEUED)
    assert [(a.attempt, a.outcome, a.exit_code, a.queue_seconds, a.run_seconds) for a in (first, second)] == [
        (1, "requeued", None, 10, 40),
        (2, "failed", 137, 2, 27),
    ]
    assert hook_times(first) == {"c1": (10.2, 50.1), "c2": (None, 54), "head": (10, 50.2)}
    assert (first.hooks[0].gpus, second.hooks[0].gpus, hook_times(second)) == ([0, 1], [3], {"c1": (53, 80)})
    assert ([step.step for step in first.steps], [step.step for step in second.steps]) == (["0"], ["batch"])


@given(st.permutations(REQUEUED))
def test_records_in_any_order_leave_the_same_current_attempts(facts):
    written = []
    for count in range(1, len(facts) + 1):
        for attempt in fold(*facts[:count]):
            attempt.revision = count
            written.append(attempt)
    assert current(written) == [attempt for attempt in written if attempt.revision == len(facts)]
    assert [attempt.events for attempt in current(written)] == [attempt.events for attempt in fold(*REQUEUED)]


def test_holds_reasons_suspension_and_who_cancelled():
    shared = {"user": "ann", "qos": "low", "partition": "gpu", "requested_resources": "cpu=2"}
    ran = {"start": 200, "eligible": 100, "nodes": "g1"} | shared
    (a,) = fold(
        change(0, "PENDING", reason="JobHeldUser"),
        change(120, "PENDING", reason="Resources", eligible=100),
        change(200, "RUNNING", **ran),
        change(240, "SUSPENDED", **ran),
        change(300, "RUNNING", **ran),
        change(400, "CANCELLED", end=400, exit_code=0, cancelled_by=5, suspended_seconds=55, accounted=True, **ran),
        change(400, "CANCELLED", submit=200, step="batch", start=200, end=400, exit_code=0, signal=15),
    )
    assert (a.outcome, a.exit_code, a.signal, a.cancelled_by, a.site, a.qos) == ("cancelled", None, 15, 5, "gpu", "low")
    assert (a.queue_seconds, a.held_seconds, a.suspended_seconds, a.run_seconds, seconds(a.eligible_time)) == (
        200,
        100,
        55,
        145,
        100,
    )
    assert (a.pending_reasons, a.hold_reasons) == (["JobHeldUser", "Resources"], ["JobHeldUser"])
    assert [e.event for e in a.events] == [
        "SUBMITTED",
        "PENDING",
        "PENDING",
        "RUNNING",
        "SUSPENDED",
        "RUNNING",
        "CANCELLED",
    ]


def test_a_reused_id_is_a_new_job():
    year = 365 * DAY
    facts = [
        fact
        for at, uid in ((0, 1), (year, 2))
        for fact in (
            change(at + 9, "TIMEOUT", submit=at, start=at + 1, end=at + 9, exit_code=0, nodes="c1"),
            hook(at + 1, "prolog", uid=uid),
            hook(at + 9, "epilog", uid=uid),
        )
    ]
    assert [(a.attempt, a.outcome, a.exit_code, hook_times(a)) for a in fold(*facts)] == [
        (1, "timeout", None, {"c1": (at + 1, at + 9)}) for at in (0, year)
    ]
    assert [a.run_seconds for a in fold(*(fact for fact in facts if isinstance(fact, Hook)))] == [8, 8]


def test_a_node_failure_that_is_run_again_is_a_requeue():
    failed = change(9, "NODE_FAIL", start=1, end=9, nodes="c1")
    assert [a.outcome for a in fold(failed)] == ["failed"]
    found = fold(failed, change(30, "COMPLETED", submit=10, start=20, end=30, exit_code=0, nodes="c2"))
    assert [(a.attempt, a.outcome, a.state) for a in found] == [
        (1, "requeued", "NODE_FAIL"),
        (2, "succeeded", "COMPLETED"),
    ]


@pytest.mark.parametrize(
    ("hooks", "expected"),
    [
        ([hook(1, "prolog")], [("running", None, None)]),
        ([hook(9, "epilog", exit_code=7)], [("failed", 7, None)]),
        ([hook(1, "prolog"), hook(9, "epilog", exit_code=0)], [("unknown", None, 8)]),
        ([hook(1, "prolog"), hook(9, "epilog_slurmctld", "head", exit_code=0)], [("unknown", None, 8)]),
        ([hook(1, "prolog"), hook(200, "prolog", restarts=1)], [("requeued", None, None), ("running", None, None)]),
    ],
)
def test_a_job_seen_only_by_its_hooks(hooks, expected):
    found = fold(*hooks)
    assert [(a.outcome, a.exit_code, a.run_seconds) for a in found] == expected
    assert {(a.source, a.job_id, a.submit_time, *a.hosts) for a in found} == {("slurm", "42", None, "c1")}


def test_hooks_supply_the_end_of_a_job_that_polling_lost():
    ran = {"start": 1, "nodes": "c1"}
    (a,) = fold(
        change(1, "RUNNING", **ran), change(900, "UNKNOWN", **ran), hook(1, "prolog"), hook(50, "epilog", exit_code=3)
    )
    assert (a.outcome, a.exit_code, a.run_seconds) == ("failed", 3, 49)


def test_a_resized_job_is_one_attempt():
    (a,) = fold(
        change(5, "RESIZING", start=1, end=5, nodes="c[1-2]"),
        change(20, "COMPLETED", submit=5, start=5, end=20, exit_code=0, nodes="c1"),
        *(hook(1, "prolog"), hook(5, "epilog", "c2"), hook(20, "epilog")),
    )
    assert (a.outcome, a.attempt, a.run_seconds, hook_times(a)) == (
        "succeeded",
        1,
        19,
        {"c1": (1, 20), "c2": (None, 5)},
    )


def test_requeuing_a_job_that_has_ended_adds_no_run_time():
    ran = {"start": 1, "nodes": "c1", "exit_code": 3}
    assert [a.run_seconds for a in fold(change(5, "FAILED", end=5, **ran), change(99, "REQUEUED", end=99, **ran))] == [
        4
    ]


def test_hooks_alone_keep_runs_and_reused_ids_apart():
    quick = fold(hook(1, "prolog"), hook(5, "epilog", restarts=1), hook(9, "epilog", restarts=1, exit_code=3))
    assert [a.outcome for a in quick] == ["requeued", "failed"]
    reused = fold(hook(1, "prolog"), hook(5, "epilog"), hook(50 * DAY, "prolog", "c2"))
    assert [a.hosts for a in reused] == [["c1"], ["c2"]]


def test_on_a_real_cluster_a_job_requeued_once_shows_two_attempts_each_with_its_own_hook_times(cluster):
    head = cluster.jobspool("head")
    cluster.install_hook(cluster.directory / "nodes")

    def collect():
        for path in cluster.directory.glob("nodes/*/outbox/*.jsonl"):
            (head.root / "outbox").mkdir(parents=True, exist_ok=True)
            path.rename(head.root / "outbox" / path.name)
        head("collect")
        return head.rows("lifecycle")

    job = cluster.submit(
        '[ -n "$SLURM_RESTART_COUNT" ] && exit 200; sleep 600', "--requeue", "-p", "gpu", "--gres=gpu:1"
    )
    wait_for(lambda: [row for row in collect() if len(row["hooks"]) == 2], "both prologs")
    cluster.run("scontrol", "requeue", str(job))
    cluster.wait(job, "PENDING")
    collect()
    cluster.run("scontrol", "update", f"job={job}", "starttime=now+3")
    cluster.wait_accounted(job, "FAILED")
    wait_for(lambda: all(h.get("epilog_time") for row in collect() for h in row["hooks"]), "the epilogs")
    first, second = collect()
    assert [(a["attempt"], a["outcome"], a["exit_code"]) for a in (first, second)] == [
        (1, "requeued", None),
        (2, "failed", 200),
    ]
    for attempt in (first, second):
        node, controller = attempt["hooks"]
        assert (node["node"], node["gpus"], controller["controller"]) == ("g1", [0], True)
        for hooks in (node, controller):
            assert epoch(hooks["prolog_time"]) == pytest.approx(epoch(attempt["start_time"]), abs=2.5)
            assert epoch(hooks["epilog_time"]) == pytest.approx(epoch(attempt["end_time"]), abs=2.5)
        assert (attempt["qos"], [step["step"] for step in attempt["steps"]]) == ("normal", ["batch"])
        assert "gres/gpu=1" in attempt["allocated_resources"]
    assert max(h["epilog_time"] for h in first["hooks"]) < min(h["prolog_time"] for h in second["hooks"])


def test_all_the_records_of_a_job_with_many_steps_stay_in_proportion_to_them(store):
    def add(*events):
        deliver(store.spool, "_slurm", map(make_record, events))
        derive(store, "lab", T0, Clock())
        return [len(decode(stored.line, Lifecycle).steps) for stored in read(store, Query(frozenset({"lifecycle"})))]

    def steps(first, count):
        return (change(n, "COMPLETED", n, step=str(n), start=n, end=n) for n in range(first, first + count))

    add(change(0, "RUNNING", start=0, nodes="c1"))
    for first in range(1, 1001, 20):
        written = add(*steps(first, 20))
    assert written[:6] == [0, 20, 40, 60, 80, 100] and written[-1] >= 800 and sum(written) < 6000
    assert max(add(change(2000, "COMPLETED", start=0, end=2000, nodes="c1"))) == 1000
    assert max(add(*steps(1001, 1))) == 1001


def test_a_hook_that_turns_out_to_be_of_another_run_is_no_longer_superseded(store):
    for facts in ([change(0, "RUNNING", start=0), hook(9000, "prolog")], [change(50, "COMPLETED", start=0, end=50)]):
        deliver(store.spool, "_slurm", map(make_record, facts))
        derive(store, "lab", T0, Clock())
    attempts = current(decode(stored.line, Lifecycle) for stored in read(store, Query(frozenset({"lifecycle"}))))
    assert [attempt.outcome for attempt in attempts] == ["succeeded", "running"]


def test_a_summary_counts_each_job_that_has_a_reused_id():
    later = 400 * DAY
    (row,) = summarise(fold(*REQUEUED, change(later + 9, "COMPLETED", submit=later, start=later, end=later + 9)))
    assert (row.jobs, row.failed, row.succeeded, row.attempts, row.retries) == (2, 1, 1, 3, 1)


def test_the_work_on_hooks_is_linear_in_the_number_of_nodes():
    def calls(nodes):
        hooks = [hook(at, kind, f"c{n}") for at, kind in ((0, "prolog"), (600, "epilog")) for n in range(nodes)]
        with cProfile.Profile() as profile:
            (attempt,) = fold(*hooks)
        assert len(attempt.hooks) == nodes
        return sum(entry.callcount for entry in profile.getstats())

    assert calls(1000) <= 11 * calls(100)


def test_a_job_that_was_first_polled_while_configuring_starts_once_and_can_resume():
    states = ["CONFIGURING", "RUNNING", "SUSPENDED", "RUNNING"]
    (attempt,) = fold(*(change(10 + number, state, start=10) for number, state in enumerate(states)))
    assert [event.event for event in attempt.events] == ["SUBMITTED", "RUNNING", "SUSPENDED", "RUNNING"]
