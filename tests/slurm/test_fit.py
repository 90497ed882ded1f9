import random

import pytest

from slurm.fit import misfit
from slurm.queue import Hardware, Needs, Partition, ask_partitions, gres_of, task_count

GIB = 1 << 20
PARTITION = Partition(
    {},
    nodes={
        Hardware(8, 16 * GIB, (), frozenset({"intel", "r1"})): {"a1", "a2"},
        Hardware(8, 16 * GIB, (), frozenset({"intel", "r2"})): {"b1"},
        Hardware(32, 64 * GIB, gres_of("gpu:a100:2(S:0,1),gpu:t4:1,scratch:no_consume:1K"), frozenset({"amd"})): {"g1"},
    },
)


@pytest.mark.parametrize(
    ("fitting", "other", "said"),
    [
        ({"nodes": 4}, {"nodes": 5}, "too few nodes"),
        ({"cpus": 56}, {"cpus": 57}, "CPUs"),
        ({"cpus": 40, "most_nodes": 2}, {"cpus": 41, "most_nodes": 2}, "CPUs"),
        ({"node_memory_kb": 64 * GIB}, {"node_memory_kb": 17 * GIB, "nodes": 2}, "memory"),
        ({"cpus": 14, "cpu_memory_kb": 8 * GIB}, {"cpus": 15, "cpu_memory_kb": 8 * GIB}, "memory"),
        ({"node_gres": gres_of("gres:gpu:3")}, {"node_gres": gres_of("gres/gpu:a100=3")}, "its gpu"),
        ({"job_gres": gres_of("gres/gpu:t4")}, {"job_gres": gres_of("gres/gpu:v100")}, "its gpu"),
        ({"node_gres": gres_of("scratch:1024")}, {"node_gres": gres_of("scratch:2K")}, "its scratch"),
        ({"listed": "a[1-2]"}, {"listed": "a[1-3]"}, "that it names"),
        ({"listed": "a[1-9]", "most_nodes": 1}, {"listed": "z[1-9]", "most_nodes": 1}, "that it names"),
        ({"excluded": "a1", "nodes": 3}, {"excluded": "a[1-2]", "nodes": 3}, "too few nodes"),
        ({"features": "intel&r2"}, {"features": "amd&r2"}, "features"),
        ({"features": "r1|r2", "nodes": 3}, {"features": "[r1|r2]", "nodes": 3}, "features"),
        ({"features": "[r1*2&amd*1]", "nodes": 3}, {"features": "[r2*2&amd*1]", "nodes": 3}, "features"),
        ({"features": "amd|(intel&x)"}, {"features": "amd|intel&x"}, "features"),
        ({"features": "!amd", "nodes": 3}, {"features": "intel", "node_cpus": 9}, "features"),
    ],
)
def test_a_job_fits_up_to_what_the_nodes_have(fitting, other, said):
    assert misfit(PARTITION, Needs(**fitting)) is None
    assert said in misfit(PARTITION, Needs(**other))


def test_no_constraint_that_a_user_can_write_raises():
    rng = random.Random(1)
    texts = ["".join(rng.choices(["intel", "x", *"&|,()[]*!2"], k=rng.randrange(12))) for _ in range(2000)]
    assert {misfit(PARTITION, Needs(features=text)) for text in [*texts, "(" * 5000]} == {None, "lacks its features"}


def test_tasks_are_counted_without_being_listed():
    assert [task_count(text) for text in ("7", "1-100:2%5", "0-3,9,20-21", "0-4000000")] == [1, 50, 7, 4000001]


@pytest.mark.parametrize(("version", "refused"), [("22.05.8", ["sub", "other"]), ("24.11.5", ["other"])])
def test_an_allowed_account_covers_those_below_it_in_newer_releases(version, refused):
    answers = {
        "scontrol -ao": "PartitionName=p AllowAccounts=top DenyQos=low State=UP",
        "sinfo -V": f"slurm {version}",
        "sacctmgr -nP": "root|\ntop|root\nsub|top\nsub|\nother|root\n",
    }
    partition = ask_partitions(lambda command: answers.get(" ".join(command[:2]), "").encode())["p"]
    assert [name for name in ("top", "sub", "other") if partition.refusal(name, "normal")] == refused
    assert partition.refusal("top", "low") == "denies its QOS"
