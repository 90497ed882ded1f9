import time

from tests.support import T0, drop, envelope, iso, line_of, sample

RANGE = ("--from", iso(T0), "--to", iso(T0 + 7200))


def samples(node, minutes, **more):
    return [sample(node, T0 + 60 * minute, **more) for minute in minutes]


def beat(node, minute, role="agent", **fields):
    return line_of(envelope("heartbeat", T0 + 60 * minute, node=node, role=role, **fields))


def states(minute, down):
    nodes = [
        {"names": ["c[1-9]"], "states": ["IDLE"]},
        *({"names": [n], "states": ["IDLE", "NOT_RESPONDING"]} for n in down),
    ]
    return line_of(envelope("cluster", T0 + 60 * minute, nodes=nodes))


def test_a_reboot_just_after_the_hour_explains_the_end_of_a_gap(jobspool):
    before = samples("c1", range(30), system={"boot": iso(T0 - 9999)})
    after = [sample("c1", T0 + 3620 + 60 * minute, system={"boot": iso(T0 + 3605)}) for minute in range(60)]
    drop(jobspool.root, "p", "a.jsonl", *before, *after, states(0, []), states(35, ["c1"]), states(61, []))
    jobspool("collect", "--flush")
    (row,) = jobspool.rows("coverage", "--gaps", "--node", "c1", *RANGE)
    assert row["reason"] == "Slurm had the node down; it rebooted"


def test_each_gap_has_its_reason(jobspool):
    whole, holed = range(120), [*range(10), *range(20, 120)]
    lost = {"type": "sample", "records": 10, "first": iso(T0 + 600), "last": iso(T0 + 1140)}
    lines = [
        *samples("c1", whole),
        sample("c1", T0 + 90),  # prompted by a hook
        *samples("c2.lab", whole),
        *samples("c3", holed),
        *(states(0, []), states(12, ["c3"]), states(19, [])),
        *samples("c4", range(10), system={"boot": iso(T0 - 9999)}),
        *samples("c4", range(20, 120), system={"boot": iso(T0 + 1100)}),
        *samples("c5", range(30)),
        *samples("c6", holed),
        beat("c6", 500, "outbox", dropped=[lost]),
        *samples("c7", holed),
        beat("c7", 20, sources=[{"name": "ship", "ok": True, "clock_offset_seconds": 600}]),
        *samples("c8", [*range(10), *range(11, 119)]),
        sample("c8", T0 + 600).replace(b'"pid":5', b'"pid":"x"'),
    ]
    drop(jobspool.root, "p", "a.jsonl", *lines)
    jobspool("collect", "--flush", code=3)
    drop(jobspool.root, "p", "a.jsonl", *samples("c8", [119]))
    for _ in range(2):
        rows = jobspool.rows("coverage", *RANGE)
        found = {(row["node"], int(row["hour"][11:13]) - 15): row for row in rows}
        assert len(found) == 18 and {row["expected"] for row in rows} == {60}
        assert {key: (row["received"], row["reason"]) for key, row in found.items() if row["missing"]} == {
            ("c3", 0): (50, "Slurm had the node down"),
            ("c4", 0): (50, "it rebooted"),
            ("c5", 0): (30, "its agent was silent"),
            ("c5", 1): (0, "its agent was silent"),
            ("c6", 0): (50, "its outbox overflowed"),
            ("c7", 0): (50, "its clock is off"),
            ("c8", 0): (59, "samples were rejected"),
            ("c9", 0): (0, "no agent has reported"),
            ("c9", 1): (0, "no agent has reported"),
        }
        odd = {key: (row["late"], row["rejected"]) for key, row in found.items() if row["late"] or row["rejected"]}
        assert odd == {("c8", 0): (0, 1), ("c8", 1): (1, 0)}
        jobspool("collect", "--flush")
    assert b" c[1-4,6-7] " in jobspool("coverage", *RANGE).stdout
    assert [row["node"] for row in jobspool.rows("coverage", *RANGE, "--gaps", "--node", "c[1-3]")] == ["c3"]


def test_names_that_could_be_two_nodes_stay_two(jobspool):
    drop(jobspool.root, "p", "a.jsonl", *(sample(node) for node in ("c1", "c1.a", "c1.b")))
    assert {row["node"] for row in jobspool.rows("coverage")} == {"c1", "c1.a", "c1.b"}


def test_the_interval_is_the_heartbeats_or_else_the_samples_own(jobspool):
    def told(minute, seconds):
        return beat("c1", minute, sources=[{"name": "sample", "ok": True, "interval_seconds": seconds}])

    lines = [
        *samples("c1", [*range(60), *range(60, 120, 10)]),
        told(59, 60),
        told(110, 600),
        *samples("c2", range(0, 120, 5)),
    ]
    drop(jobspool.root, "p", "a.jsonl", *lines)
    rows = jobspool.rows("coverage", *RANGE)
    assert [(row["expected"], row["missing"]) for row in rows] == [(60, 0), (12, 0), (6, 0), (12, 0)]


def test_polls(jobspool):
    def poll(minute):
        result = {"ok": False, "problems": ["sacct did not answer"]} if 10 <= minute < 15 else {"ok": True}
        return beat("head", minute, "collector", sources=[{"name": "sacct", **result}])

    drop(jobspool.root, "p", "a.jsonl", *(poll(minute) for minute in range(120) if not 70 <= minute < 80))
    assert [(row["source"], row["missing"], row["reason"]) for row in jobspool.rows("coverage", *RANGE)] == [
        ("sacct", 5, "sacct did not answer"),
        ("sacct", 10, "the collector did not run"),
    ]


def test_a_node_whose_samples_are_ahead_has_a_wrong_clock(jobspool):
    now = int(time.time())
    drop(jobspool.root, "p", "a.jsonl", sample("c1", now - 900), sample("c2", now - 900), sample("c2", now + 7200))
    assert {row["node"]: row["reason"] for row in jobspool.rows("coverage", "--gaps")} == {
        "c1": "its agent was silent",
        "c2": "its clock is off",
    }
    assert b"c2: clock is wrong" in jobspool("status").stdout
