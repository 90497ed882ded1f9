"""Whether a job fits a partition, and whether the partition allows it."""

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from slurm.fit import why_job_does_not_fit
from slurm.gres import parse_gres
from slurm.queue import JobRequest, NodeType, Partition, read_partitions, task_count

GIB = 1 << 20
PARTITION = Partition(
    {},
    nodes={
        NodeType(8, 16 * GIB, (), frozenset({"intel", "r1"})): {"a1", "a2"},
        NodeType(8, 16 * GIB, (), frozenset({"intel", "r2"})): {"b1"},
        NodeType(32, 64 * GIB, parse_gres("gpu:a100:2(S:0,1),gpu:t4:1,scratch:no_consume:1K"), frozenset({"amd"})): {
            "g1"
        },
    },
)


@pytest.mark.parametrize(
    ("fitting", "other", "message"),
    [
        ({"min_nodes": 4}, {"min_nodes": 5}, "too few nodes"),
        ({"cpus": 56}, {"cpus": 57}, "CPUs"),
        ({"cpus": 40, "max_nodes": 2}, {"cpus": 41, "max_nodes": 2}, "CPUs"),
        ({"memory_per_node_kb": 64 * GIB}, {"memory_per_node_kb": 17 * GIB, "min_nodes": 2}, "memory"),
        ({"cpus": 14, "memory_per_cpu_kb": 8 * GIB}, {"cpus": 15, "memory_per_cpu_kb": 8 * GIB}, "memory"),
        ({"gres_per_node": parse_gres("gres:gpu:3")}, {"gres_per_node": parse_gres("gres/gpu:a100=3")}, "GRES (gpu)"),
        ({"gres_per_job": parse_gres("gres/gpu:t4")}, {"gres_per_job": parse_gres("gres/gpu:v100")}, "GRES (gpu)"),
        ({"gres_per_node": parse_gres("scratch:1024")}, {"gres_per_node": parse_gres("scratch:2K")}, "GRES (scratch)"),
        ({"node_list": "a[1-2]"}, {"node_list": "a[1-3]"}, "--nodelist"),
        ({"node_list": "a[1-9]", "max_nodes": 1}, {"node_list": "z[1-9]", "max_nodes": 1}, "--nodelist"),
        ({"excluded_nodes": "a1", "min_nodes": 3}, {"excluded_nodes": "a[1-2]", "min_nodes": 3}, "too few nodes"),
        ({"constraint": "intel&r2"}, {"constraint": "amd&r2"}, "features"),
        ({"constraint": "r1|r2", "min_nodes": 3}, {"constraint": "[r1|r2]", "min_nodes": 3}, "features"),
        ({"constraint": "[r1*2&amd*1]", "min_nodes": 3}, {"constraint": "[r2*2&amd*1]", "min_nodes": 3}, "features"),
        ({"constraint": "amd|(intel&x)"}, {"constraint": "amd|intel&x"}, "features"),
        ({"constraint": "!amd", "min_nodes": 3}, {"constraint": "intel", "cpus_per_node": 9}, "features"),
    ],
)
def test_a_job_fits_up_to_what_the_nodes_have(fitting, other, message):
    assert why_job_does_not_fit(PARTITION, JobRequest(**fitting)) is None
    assert message in why_job_does_not_fit(PARTITION, JobRequest(**other))


@settings(max_examples=500)
@given(st.lists(st.sampled_from(["intel", "x", *"&|,()[]*!2"]), max_size=12).map("".join))
@example("(" * 5000)
def test_no_constraint_that_a_user_can_write_raises(constraint):
    why = why_job_does_not_fit(PARTITION, JobRequest(constraint=constraint))
    assert why in (None, "does not have the features in --constraint")


def test_tasks_are_counted_without_being_listed():
    assert [task_count(text) for text in ("7", "1-100:2%5", "0-3,9,20-21", "0-4000000")] == [1, 50, 7, 4000001]


@pytest.mark.parametrize(("version", "refused"), [("22.05.8", ["sub", "other"]), ("24.11.5", ["other"])])
def test_an_allowed_account_covers_those_below_it_in_newer_releases(version, refused):
    parents = {"root": "", "top": "root", "sub": "top", "other": "root"}
    answers = {
        "scontrol -ao": "PartitionName=p AllowAccounts=top DenyQos=low State=UP",
        "scontrol show": f"ClusterName = lab\nSLURM_VERSION = {version}",
        "sacctmgr --noheader": "".join(f"{account:256} {parent:256} \n" for account, parent in parents.items()),
    }
    partition = read_partitions(lambda command: answers.get(" ".join(command[:2]), "").encode())["p"]
    assert [name for name in ("top", "sub", "other") if partition.why_closed_to(name, "normal")] == refused
    assert partition.why_closed_to("top", "low") == "does not allow the job's QOS"
