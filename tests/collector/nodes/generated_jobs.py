"""Generated clusters whose jobs fail for many reasons, none of which is a node unless a test plants one."""

import itertools
import random

from collector.jobs.stats import JobStats
from spool.records.times import DAY, HOUR, moment
from tests.support import T0


def job(number, user, nodes, state, start=None, seconds=60, **more):
    start = T0 + (number * 300 if start is None else start)
    fields = {"cluster": "lab", "job_id": str(number), "full_id": str(number), "attempt": 1, "source": "slurm"}
    fields |= {"name": "run", "user": user, "account": None, "partition": "normal", "outcome": "unknown"}
    fields |= {"state": state, "exit_code": None, "signal": None, "nodes": list(nodes), "run_seconds": seconds}
    return JobStats(**fields | {"start_time": moment(start), "end_time": moment(start + seconds)} | more)


def generated_cluster(seed, node_count=60, submissions=1200, bad_node=None, bad_rate=0.6):
    """Return a month's jobs, by start.

    Users, scripts and partitions have their own failure rates. Users prefer some nodes, and Slurm the first ones.
    There are wide jobs, broken arrays, retries of broken scripts, crashes of good nodes, and a file system's bad hour.
    """
    rng = random.Random(seed)
    names = [f"n{number}" for number in range(node_count)]
    tenth = node_count // 10
    partitions = {"debug": (names[:tenth], 0.3), "gpu": (names[tenth : 2 * tenth], 0.1), "cpu": (names[2 * tenth :], 0)}
    users = {f"u{n}": [rng.betavariate(0.5, 8) for _ in range(3)] for n in range(max(node_count // 10, 20))}
    homes = {user: rng.random() for user in users}
    bad_hour = rng.randrange(30 * 24)
    numbers = itertools.count(1)
    jobs = []

    def place(user, nodes, width):
        first = rng.choice([rng.random(), rng.random() ** 4, (homes[user] + rng.random() / 10) % 1])
        start = int(first * len(nodes)) // width * width
        return nodes[start : start + width]

    def add(user, nodes, rate, start, array=None, **more):
        number, seconds = next(numbers), rng.randint(10, HOUR)
        fails = rng.random() < rate or (start + seconds) // HOUR == bad_hour
        fails = fails or (bad_node in nodes and rng.random() < bad_rate)
        state = "FAILED" if fails else rng.choices(["COMPLETED", "CANCELLED", "TIMEOUT"], [90, 5, 5])[0]
        full_id = f"{array}_{number}" if array else str(number)
        jobs.append(job(number, user, nodes, state, start, seconds, full_id=full_id, **more))

    for submission in range(1, submissions + 1):
        (user, rates), script, start = rng.choice(list(users.items())), rng.randrange(3), rng.randrange(30 * DAY)
        partition = rng.choices(list(partitions), [2, 1, 7])[0]
        nodes, partition_rate = partitions[partition]
        rate, fields = rates[script] + partition_rate, {"name": "abc"[script], "partition": partition}
        kind = rng.choices(["single", "wide", "array", "retries", "crash"], [80, 10, 5, 4, 1])[0]
        if kind == "single":
            add(user, place(user, nodes, 1), rate, start, **fields)
        elif kind == "wide":
            add(user, place(user, nodes, rng.choice([2, 4, 16])), rate + 0.15, start, **fields)
        elif kind == "array":
            packed, rate = place(user, nodes, rng.choice([1, 2, 8])), rng.choice([rate, rate, 0.5, 1])
            for _ in range(rng.randint(5, 60)):
                add(user, [rng.choice(packed)], rate, start, array=submission, **fields)
        elif kind == "retries":
            first_node = nodes[:1]
            for retry in range(rng.randint(3, 12)):
                add(user, first_node, 1, start + retry * 600, **fields)
            add(user, first_node, 0, start + 3 * HOUR, **fields)
        else:
            crashed = [rng.choice(nodes)]
            for victim in rng.sample(list(users), 12):
                jobs.append(job(next(numbers), victim, crashed, "NODE_FAIL", start, HOUR, **fields))
    return sorted(jobs, key=lambda row: row.start_time)
