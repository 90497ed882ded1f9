"""What `jobspool job` shows for the ID of a whole array or heterogeneous job."""

import logging
from pathlib import Path

import click

from collector.config.site import Site
from collector.jobs.one_job import Job
from collector.jobs.stats import JobStats
from collector.render import job_tables
from collector.render.output import Output


def has_parts(job_id: str, jobs: list[Job]) -> bool:
    """Return whether the ID stands for several jobs."""
    return len(jobs) > 1


def show_parts(site: Site, job_id: str, jobs: list[Job], html: Path | None, output: Output) -> None:
    first_id = jobs[0].stats.full_id
    if html:
        raise click.UsageError(f"Job {job_id} has {len(jobs)} parts. For --html, choose one, such as {first_id}")
    output.print_rows((job.stats for job in jobs), JobStats.__struct_fields__, job_tables.JOBS)
    logging.info("For a full report, give the ID of one part, such as %s", first_id)
