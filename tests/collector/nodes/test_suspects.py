"""`nodes --suspect`."""

import random

import pytest

from collector.nodes.suspects import find_suspects
from tests.collector.jobs.generated_records import attempt, take
from tests.collector.nodes.generated_jobs import generated_cluster, job
from tests.support import T0, iso

USERS = [f"u{number}" for number in range(8)]


def suspects(jobs):
    return [suspect.node for suspect in find_suspects("lab", sorted(jobs, key=lambda row: row.start_time))]


def background(count=1500):
    """Jobs on 20 nodes, of which 3% fail."""
    rng = random.Random(1)
    states = rng.choices(["COMPLETED", "FAILED"], [97, 3], k=count)
    return [job(n, rng.choice(USERS), [f"n{rng.randrange(20)}"], state) for n, state in enumerate(states)]


def extra(count, users, nodes, state, **more):
    """Jobs that are spread over the background's time."""
    step = 1500 * 300 // count
    return [job(9000 + n, users[n % len(users)], nodes, state, start=n * step + 1, **more) for n in range(count)]


@pytest.mark.parametrize("seed", range(20))
def test_a_cluster_without_a_bad_node_has_no_suspect(seed):
    assert suspects(generated_cluster(seed)) == []


@pytest.mark.parametrize("seed", range(10))
def test_a_planted_node_is_the_only_suspect(seed):
    bad_node = f"n{20 + 3 * seed}"
    assert suspects(generated_cluster(seed, submissions=3000, bad_node=bad_node, bad_rate=0.8)) == [bad_node]


def test_chance_raises_no_suspect_among_10000_nodes():
    rng = random.Random(2)
    states = rng.choices(["COMPLETED", "FAILED"], [8, 2], k=100_000)
    jobs = [job(n, f"u{rng.randrange(50)}", [f"n{n % 10_000}"], state, start=n * 20) for n, state in enumerate(states)]
    assert suspects(jobs + extra(80, [f"u{n}" for n in range(50)], ["n7"], "FAILED")) == ["n7"]


@pytest.mark.parametrize(("user_count", "expected"), [(1, []), (2, []), (4, ["n3"])])
def test_the_bad_jobs_of_one_or_two_users_are_not_the_nodes_fault(user_count, expected):
    assert suspects(background() + extra(200, USERS[:user_count], ["n3"], "FAILED")) == expected


@pytest.mark.parametrize(
    ("state", "more", "expected"),
    [
        ("NODE_FAIL", {}, ["n3"]),
        ("FAILED", {"memory_efficiency": 0.5}, ["n3"]),
        ("FAILED", {"memory_efficiency": 0.99}, []),
        *((state, {}, []) for state in ("CANCELLED", "TIMEOUT", "OUT_OF_MEMORY", "PREEMPTED", "DEADLINE", "RUNNING")),
    ],
)
def test_only_failures_that_a_node_can_cause_count(state, more, expected):
    assert suspects(background() + extra(100, USERS, ["n3"], state, **more)) == expected


def test_a_partition_in_which_jobs_fail_more_has_no_suspect():
    rng = random.Random(3)
    states = rng.choices(["COMPLETED", "FAILED"], k=400)
    debug = [
        job(5000 + n, rng.choice(USERS), [f"d{n % 2}"], state, partition="debug") for n, state in enumerate(states)
    ]
    assert suspects(background() + debug) == []


def test_the_node_that_shares_jobs_with_a_bad_one_is_not_blamed():
    shared_jobs = extra(60, USERS, ["n3", "n4"], "FAILED") + extra(600, USERS, ["n8", "n9"], "COMPLETED")
    assert suspects(background() + shared_jobs + extra(60, USERS, ["n3"], "FAILED")) == ["n3"]


def test_one_crash_and_one_bad_hour_raise_no_suspect():
    victims = [job(9000 + n, f"v{n}", ["spare"], "NODE_FAIL", start=500, seconds=7000) for n in range(30)]
    assert suspects(background() + victims) == []
    in_bad_hour = [job(9000 + n, f"v{n}", [f"spare{n % 5}"], "FAILED", start=7200 + 20 * n) for n in range(100)]
    assert suspects(background() + in_bad_hour) == []


def test_a_node_that_fails_most_of_the_queue_at_once_is_found():
    swallowed = [
        job(9000 + n, USERS[n % 8], ["hole"], "FAILED", start=7200 + n, seconds=1, name="abcde"[n % 5])
        for n in range(3000)
    ]
    assert suspects(background() + swallowed) == ["hole"]


def test_the_command_gives_the_counts(jobspool):
    def line(number):
        fails = number % 10 == 3 and number % 50 != 3
        result = {"outcome": "failed", "state": "FAILED"} if fails else {}
        return attempt(number, number * 100, number * 100 + 50, f"c{number % 10}", user=USERS[number % 7], **result)

    take(jobspool, *map(line, range(1, 401)))
    (row,) = jobspool.rows("nodes", "--suspect")
    assert (row["node"], row["jobs"], row["failed"], row["users"], row["failure_rate"]) == ("c3", 40, 32, 7, 0.8)
    assert row["expected_rate"] < 0.01 and row["last_failed_jobs"][-1] == "393"
    assert b"80%" in jobspool("nodes", "--suspect", "-N", "c3").stdout
    assert "No suspect nodes" in jobspool("nodes", "--suspect", "-N", "c4").stderr
    assert jobspool.rows("nodes", "--suspect", "-E", iso(T0 + 2000)) == []
