import logging
from pathlib import Path

import click

from collector.archive.filters import make_query
from collector.cli.options import format_option, html_option, range_options, site_options
from collector.cli.reading import exit_code_of, open_archive
from collector.config.site import Site
from collector.jobs.one_job import find_jobs
from collector.jobs.stats import JobStats
from collector.render.job_summary import JOB_HEADS, job_cells
from collector.render.job_text import job_lines
from collector.render.output import print_rows
from collector.render.terminal import aligned


@click.command("job")
@site_options()
@click.argument("job_id", metavar="ID")
@click.option("--attempt", type=click.IntRange(1), metavar="N", help="This attempt, and not the last that started.")
@html_option()
@range_options
@format_option()
def command(
    site: Site,
    job_id: str,
    attempt: int | None,
    html: Path | None,
    clusters: tuple[str, ...],
    start: float | None,
    end: float | None,
    form: str,
) -> int:
    """Show what a job did: its lifecycle, how well it used what it had, and what to change.

    ID is like 123, 123_4, 123+1 or Condor's 3758.0. That of a whole array lists its tasks. If an id has been
    used twice, --from and --to pick the earlier job.
    """
    archive = open_archive(site)
    jobs = find_jobs(archive, job_id.strip(), make_query(site.config, clusters, start, end), attempt)
    if html:
        from collector.render.html.job import job_page
        from collector.render.html.page import write_page

        if len(jobs) > 1:
            raise click.UsageError(f"{job_id} has {len(jobs)} parts; --html takes one, like {jobs[0].figures.full_id}")
        write_page(html, job_page(jobs[0]))
    elif form != "table":
        print_rows((job.row() for job in jobs), form, [*JobStats.__struct_fields__, "advice", "missing"])
    elif len(jobs) == 1:
        print("\n".join(job_lines(jobs[0])))
    else:
        print("\n".join(aligned([JOB_HEADS, *(job_cells(job.figures) for job in jobs)], right=range(5, 11))))
        logging.info("for the report of one part, give its id, like %s", jobs[0].figures.full_id)
    return exit_code_of(archive)
