"""The batch script, as a job array on a real Slurm."""

import re

import pytest

from spool.merge.merge import merge
from spool.store import Store
from tests.support import REPO, T0, drop, sample, wait_for

HOURS = 60
# The script uses nothing that differs between Slurm's versions, and the other versions' roots hold no Python.
pytestmark = pytest.mark.parametrize("cluster", ["host"], indirect=True)


@pytest.fixture
def site(cluster, request):
    site = cluster.jobspool(re.sub(r"\W", "-", request.node.name), 'cluster = "lab"\n[slurm]\nenabled = false\n')
    on_time = [sample(node, T0 + hour * 3600) for node in ("c1", "c2") for hour in range(HOURS)]
    for lines in (on_time, [sample("c3", T0 + 3600)]):
        drop(site.root, "c1", "a.jsonl", *lines)
        merge(Store.at(site.root), "lab", T0 + (HOURS + 1) * 3600, flush=True)
    return site


def run_array(cluster, site, indices, *arguments):
    """The tasks' final states, and what each said."""
    directory = site.root.parent
    options = ["--parsable", f"--array={indices}", "--mem=100M", "-D", REPO, "-o", directory / "task-%a.log"]
    command = site.argv(*arguments)[len(site.prefix) :]
    job = int(cluster.run("sbatch", *options, REPO / "conf/jobspool-shards.sbatch", *command))
    wait_for(lambda: cluster.states(job) <= {"COMPLETED", "FAILED"}, "the array's end")
    return cluster.states(job), [path.read_text() for path in directory.glob("task-*.log")]


def files(directory):
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.mark.parametrize(("layout", "indices"), [("archive", "0-2"), ("sonar", "1-3")])
def test_a_job_array_writes_the_files_of_one_export(cluster, site, layout, indices):
    whole, shared = site.root.with_name("whole"), site.root.with_name("shared")
    site("export", whole, "--layout", layout)
    states, logs = run_array(cluster, site, indices, "export", shared, "--layout", layout)
    assert states == {"COMPLETED"}, logs
    shares = [int(re.search(r"sent (\d+) commits", log)[1]) for log in logs]
    assert (len(shares), sum(shares)) == (3, HOURS + 1)
    assert all(shares)
    assert files(shared) == files(whole)


def test_an_array_with_gaps_is_refused(cluster, site):
    states, logs = run_array(cluster, site, "0,2", "export", site.root.with_name("out"))
    assert states == {"FAILED"}
    assert ["without gaps" in log for log in logs] == [True, True]
    assert not site.root.with_name("out").exists()
