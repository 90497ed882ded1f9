"""The doctor's checks that need jobs older than a test can wait for."""

import time

import pytest

from collector.config.site import Site
from collector.health.doctor_slurm import check_attribution, check_hooks
from collector.health.status import Status
from slurm.controller import HOOK_KEYS
from spool.records.event import PolledJob
from tests.support import drop, envelope, line_of, sample


@pytest.mark.parametrize("cluster", ["lab", "alias"])
def test_jobs_with_no_hook_records_or_no_processes_are_named(jobspool, cluster):
    jobspool.configure('[aliases]\nalias = "lab"')
    now = int(time.time())
    jobs = [PolledJob(number, now - 900, "RUNNING", start=now - 600, nodes="c[1-2]") for number in (7, 8)]
    hooks = [("prolog", "7"), ("prolog_slurmctld", "7"), ("prolog_slurmctld", "8")]
    lines = [
        line_of(envelope("hook", now - 600, cluster=cluster, node="c1", hook=hook, job_id=job)) for hook, job in hooks
    ]
    drop(jobspool.root, "c1", "a.jsonl", *lines, sample("c1.lab", now - 5, job=7, cluster=cluster))
    site = Site.find(jobspool.root, jobspool.config, None)
    status = Status(site, now)
    findings = [
        *check_hooks(site, status, dict.fromkeys(HOOK_KEYS, "/hook"), jobs),
        check_attribution(site, status, jobs),
    ]
    assert [(finding.state, finding.detail) for finding in findings] == [
        ("warning", "No node hook record for 1 of 2 jobs, such as 8"),
        ("ok", "All recent jobs (2) have controller hook records"),
        ("warning", "No processes found for 1 of 2 jobs, such as 8"),
    ]
