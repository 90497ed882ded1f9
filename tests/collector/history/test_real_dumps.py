"""A real cluster's sacct dump and jobcomp file give the same jobs as polling it."""

import time

import pytest

from tests.collector.history.test_import import as_xdmod
from tests.slurm.dump_texts import COLUMNS
from tests.support import wait_for
from tests.testbed.cluster import VERSIONS, running_cluster

JOBCOMP = "JobCompType=jobcomp/filetxt\nJobCompLoc=$D/log/jobcomp.txt"
FIELDS = "job_id full_id attempt name user account partition outcome start_time end_time cores core_hours gpu_hours"


class Scene:
    """Runs odd jobs, polls them, and saves the dumps. One dump is made while some jobs run."""

    def __init__(self, cluster):
        self.cluster = cluster
        self.polled = cluster.jobspool("polled")
        failed = cluster.submit("srun sleep 2; exit 3", "-J", "a|b c=d", "-n2")
        array = cluster.submit("sleep 2", "--array=0-2", "-J", "two\nlines")
        requeued = cluster.submit("sleep 60", "-p", "gpu", "--gres=gpu:1")
        never_ran = cluster.submit("true", "-p", "gpu", "--gres=gpu:2")
        self.resized = cluster.submit("until [ -e small ]; do sleep 0.2; done; sleep 2", "-N2", "-J", "resized")
        het = int(cluster.run("sbatch", "--parsable", "-o", "/dev/null", "-n1", ":", "-n2", "--wrap", "sleep 1"))
        for job in (requeued, self.resized):
            cluster.wait_accounted(job, "RUNNING")
        cluster.wait_accounted(never_ran, "PENDING")
        self.early = self.dump("early", "-P", "-o", ",".join(COLUMNS))
        self.polled("collect")
        time.sleep(2)
        cluster.run("scancel", str(never_ran))
        cluster.shrink(self.resized, cluster.run("squeue", "-h", "-j", str(self.resized), "-o", "%B"))
        (cluster.directory / "work/small").touch()
        self._requeue_and_cancel(requeued)
        for job in (array, self.resized, het):
            cluster.wait_accounted(job, "COMPLETED")
        cluster.wait_accounted(failed, "FAILED")
        wait_for(lambda: "RUNNING" not in cluster.run("sacct", "-aDnP", "-o", "State"), "all steps to end")
        self.polled("collect", "--flush")
        self.everything = self.dump("everything", "-p", "-o", "ALL")
        self.xdmod = self.dump("xdmod", "-XnP", "--noconvert", "-o", ",".join(COLUMNS))
        self.jobcomp = cluster.directory / "log/jobcomp.txt"

    def _requeue_and_cancel(self, job):
        self.cluster.run("scontrol", "requeue", str(job))
        self.cluster.wait(job, "PENDING")
        time.sleep(2)  # slurmd refuses a run that starts in the second in which the last one was ended
        self.cluster.run("scontrol", "update", f"JobId={job}", "StartTime=now")
        self.cluster.wait(job, "RUNNING")
        time.sleep(2)
        self.cluster.run("scancel", str(job))
        self.cluster.wait_accounted(job, "CANCELLED by")

    def dump(self, name, *options):
        path = self.cluster.directory / f"{name}.txt"
        path.write_text(self.cluster.run("env", "TZ=UTC", "sacct", "-aD", *options) + "\n")
        return path

    def imported(self, name, *paths):
        jobspool = self.cluster.jobspool(name)
        for path in paths:
            jobspool("import", path, *(() if path == self.jobcomp else ("--timezone", "UTC")))
        return jobspool


@pytest.fixture(scope="module", params=VERSIONS)
def scene(request):
    with running_cluster(request.param, extra_config=JOBCOMP) as cluster:
        yield Scene(cluster)


def jobs(jobspool, fields=FIELDS, without=None):
    rows = [row for row in jobspool.rows("jobs") if row["job_id"] != str(without)]
    return sorted(([row[name] for name in fields.split()] for row in rows), key=lambda row: row[:3])


def usage(jobspool, more_fields, *options):
    fields = f"month,account,partition,outcome,jobs,users,core_hours,node_hours,median_wait_seconds,{more_fields}"
    return jobspool.rows("usage", "--by", "month,account,partition,outcome", "-o", fields, *options)


def test_a_sacct_dump_gives_the_polled_jobs_and_their_usage(scene):
    fields = f"{FIELDS} peak_memory_kb exit_code queue_seconds"
    expected = jobs(scene.polled, fields)
    assert len(expected) == 10
    imported = scene.imported("sacct", scene.everything)
    assert jobs(imported, fields) == expected
    assert usage(imported, "billing_hours,used_core_hours,gpu_hours") == usage(
        scene.polled, "billing_hours,used_core_hours,gpu_hours"
    )
    assert imported.rows("jobs", "--name", "a|b c=d") == scene.polled.rows("jobs", "--name", "a|b c=d") != []


def test_a_jobcomp_file_gives_the_polled_jobs(scene):
    """The exception is the resized job: Slurm does not write when its first size started."""
    imported = scene.imported("jobcomp", scene.jobcomp)
    assert jobs(imported, without=scene.resized) == jobs(scene.polled, without=scene.resized)
    names = {row["name"] for row in scene.polled.rows("jobs") if row["job_id"] != str(scene.resized)}
    others = [f"--name={name}" for name in names]
    assert usage(imported, "gpu_hours", *others) == usage(scene.polled, "gpu_hours", *others) != []


def test_polled_jobs_give_the_lines_that_sacct_prints_for_xdmod(scene):
    printed = scene.xdmod.read_text().replace("two\nlines", "two lines")
    printed = printed.replace("|root|0|root|0|", "|root||root|0|").splitlines()  # the gid is not polled
    ours = as_xdmod(scene.polled, "lab")
    assert len(ours) == len(printed)
    # XDMoD skips a job that never ran, and Slurm's releases differ in what they print for it.
    assert {line for line in ours if "None assigned" not in line} == {
        line for line in printed if "None assigned" not in line
    }


def test_all_dumps_and_a_poll_count_each_job_once_in_either_order(scene):
    dumps = scene.jobcomp, scene.early, scene.xdmod
    expected = scene.polled.rows("jobs")
    mixed = scene.imported("mixed", *dumps)
    assert jobs(mixed) == jobs(scene.polled)
    mixed("collect", "--flush")
    assert jobs(mixed, f"{FIELDS} peak_memory_kb") == jobs(scene.polled, f"{FIELDS} peak_memory_kb")
    scene.polled("import", "--timezone", "UTC", scene.early, scene.xdmod)
    scene.polled("import", scene.jobcomp)
    assert scene.polled.rows("jobs") == expected
