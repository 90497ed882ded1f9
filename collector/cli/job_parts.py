"""What `jobspool job` shows for the ID of a whole array, heterogeneous job or Condor cluster."""

from pathlib import Path

from collector.config.site import Site
from collector.jobs.job import Job
from collector.jobs.parts import Parts
from collector.lifecycle.job_ids import job_count, parent_of
from collector.render.output import Output, print_lines
from collector.render.parts_text import parts_lines
from slurm.array_tasks import ArrayTasks


def has_parts(job_id: str, jobs: list[Job]) -> bool:
    """Return whether the ID stands for several jobs. Of an array, only one task may have left a record."""
    full_id, lifecycle = jobs[0].stats.full_id, jobs[0].calculator.run.lifecycle
    had_more_tasks = lifecycle is not None and len(ArrayTasks.parse(lifecycle.first_array_tasks)) > 1
    return len(jobs) > 1 or job_count(full_id) > 1 or (had_more_tasks and job_id.strip() == parent_of(full_id))


def show_parts(site: Site, jobs: list[Job], html: Path | None, output: Output, source: str | None) -> None:
    parts = Parts(jobs)
    if html:
        from collector.render.html.page import write_page
        from collector.render.html.parts import parts_page

        write_page(html, parts_page(parts, site.zone), source)
    else:
        print_lines(parts_lines(parts, output.terminal))
