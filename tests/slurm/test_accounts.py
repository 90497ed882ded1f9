"""Coordinators and the account tree, from a real sacctmgr."""

import re
import subprocess

import pytest

from slurm import accounts
from slurm.errors import SlurmError
from slurm.queue import read_partitions

#: In sacctmgr's parsable output, this name would add a row that makes eve the coordinator of `hep`.
ROW_LIKE = "x|y\nhep|eve"
PARENTS = {"physics": "root", "hep": "physics", "a b/../É": "hep", ROW_LIKE: "root", "n" * 255: "root"}


def test_every_name_is_read_exactly_and_coordinators_are_inherited(cluster):
    many = [f"coordinator{number:02}" for number in range(50)]  # more than fit in the first width
    additions = [["account", f"'{name}'", f"parent={parent}"] for name, parent in PARENTS.items()]
    additions += [
        ["cluster", "other"],
        ["account", "hep,biology", "cluster=other"],
        ["user", ",".join(["ann", *many]), "account=physics", "cluster=lab"],
        ["coordinator", "account=physics", "names=ann"],
        ["coordinator", "account=hep", f"names={','.join(many)}"],
    ]
    for addition in additions:
        cluster.run("sacctmgr", "-i", "add", *addition)

    def run(command):
        return subprocess.run([*cluster.prefix, *command], capture_output=True, check=True).stdout

    assert accounts.parents(run, "lab") == PARENTS
    assert accounts.parents(run, "other") == {"hep": "root", "biology": "root"}
    assert accounts.clusters(run) == ["lab", "other"]
    found = {account: set(names) for account, names in accounts.coordinators(run).items() if names}
    assert found == {"physics": {"ann"}, "hep": {"ann", *many}, "a b/../É": {"ann", *many}}

    def run_as_24_11(command):
        """In that release, a partition's AllowAccounts covers sub-accounts."""
        output = run(command).replace(b"AllowAccounts=ALL", b"AllowAccounts=physics")
        return re.sub(rb"\b[0-9]{2}\.[0-9]{2}\.[0-9]+\b", b"24.11.5", output)

    partition, *_ = read_partitions(run_as_24_11).values()
    assert partition.why_closed_to("hep", "normal") is None  # only on the other cluster is it not below physics
    assert partition.why_closed_to("biology", "normal") == "does not allow the job's account"


@pytest.mark.parametrize("output", [b"root|ann\n", b"Welcome!\n" + b"root".ljust(770) + b"\n"])
def test_output_in_another_format_is_an_error(output):
    with pytest.raises(SlurmError, match="Invalid output from sacctmgr"):
        accounts.coordinators(lambda _: output)
