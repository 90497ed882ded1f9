"""`jobspool job`."""

from pathlib import Path
from types import SimpleNamespace

import click
import msgspec

from collector.archive.filters import make_query
from collector.cli.job_parts import has_parts, show_parts
from collector.cli.options import (
    html_option,
    output_options,
    range_options,
    site_options,
)
from collector.cli.reading import exit_code_of, open_archive
from collector.config.site import Site
from collector.jobs.one_job import find_jobs
from collector.jobs.stats import JobStats
from collector.render import job_tables
from collector.render.job_text import job_lines
from collector.render.output import Output, print_lines

_FIELDS = JobStats.__struct_fields__
#: Release 0.1 had these two columns last, so the fields that were added since come after them.
_ADDED_FROM = _FIELDS.index("usable_cores")
_CSV_FIELDS = [*_FIELDS[:_ADDED_FROM], "advice", "missing", *_FIELDS[_ADDED_FROM:]]


@click.command("job")
@click.argument("job_id", metavar="ID")
@click.option(
    "--attempt",
    type=click.IntRange(1),
    metavar="N",
    help="Show this attempt of a requeued job. Default: the last one that started.",
)
@html_option()
@range_options
@output_options()
@site_options()
def command(
    site: Site,
    job_id: str,
    attempt: int | None,
    html: Path | None,
    clusters: tuple[str, ...],
    start: float | None,
    end: float | None,
    output: Output,
) -> int:
    """Show what one job requested and used, what happened to it, and advice on what to change.

    ID is a Slurm job (123), an array task (123_4), a part of a heterogeneous job (123+1) or an HTCondor job (3758.0).
    For a job array's ID, its tasks are listed. If Slurm has reused an ID, choose the older job with --from and --to.

    \b
    Examples:
      jobspool job 4242
      jobspool job 4242_7 --html job.html
    """
    archive = open_archive(site)
    jobs = find_jobs(archive, job_id.strip(), make_query(site.config, clusters, start, end), attempt)
    if output.columns and not html:
        rows = [job.row() | msgspec.structs.asdict(job.stats) for job in jobs]
        output.print_rows((SimpleNamespace(**row) for row in rows), list(rows[0]), job_tables.JOBS)
    elif not (output.is_table or html):
        output.print_rows((job.row() for job in jobs), _CSV_FIELDS)
    elif has_parts(job_id, jobs):
        show_parts(site, job_id, jobs, html, output)
    elif html:
        from collector.render.html.job import job_page
        from collector.render.html.page import write_page

        write_page(html, job_page(jobs[0], site.zone))
    else:
        print_lines(job_lines(jobs[0], output.terminal))
    return exit_code_of(archive)
