"""`jobspool job`."""

from pathlib import Path
from types import SimpleNamespace

import click
import msgspec

from collector.archive.filters import make_query
from collector.cli.job_parts import show_parts
from collector.cli.options import (
    html_option,
    output_options,
    range_options,
    site_options,
)
from collector.cli.reading import exit_code_of, open_jobs
from collector.config.site import Site
from collector.jobs.comparison import compare
from collector.jobs.job import Job
from collector.jobs.parts import has_parts, only_part
from collector.jobs.source import JobSource
from collector.jobs.stats import JobStats
from collector.render import job_tables
from collector.render.comparison import comparison_lines, comparison_page
from collector.render.job_text import job_lines
from collector.render.output import Output, print_lines

_FIELDS = JobStats.__struct_fields__
#: Release 0.1 had these two columns last, so the fields that were added since come after them.
_ADDED_FROM = _FIELDS.index("usable_cores")
_CSV_FIELDS = [*_FIELDS[:_ADDED_FROM], "advice", "missing", *_FIELDS[_ADDED_FROM:]]


@click.command("job")
@click.argument("job_ids", metavar="ID...", nargs=-1, required=True)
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
    job_ids: tuple[str, ...],
    attempt: int | None,
    html: Path | None,
    clusters: tuple[str, ...],
    start: float | None,
    end: float | None,
    output: Output,
) -> int:
    """Explain why a job ended, waited or ran slowly, and show what it used and what to request next time.

    ID is a Slurm job (123), an array task (123_4), a part of a heterogeneous job (123+1) or an HTCondor job (3758.0).
    A job array's ID gives a summary of its tasks. Several IDs are compared side by side. If Slurm has reused an ID,
    choose the older job with --from and --to.

    If you cannot read the archive, the answer comes from your self-service directory, or else from Slurm.

    \b
    Examples:
      jobspool job 4242
      jobspool job 4242_7 --html job.html
      jobspool job 4242 4317
    """
    source, query = open_jobs(site), make_query(site.config, clusters, start, end)
    source.look_up([job_id.strip() for job_id in job_ids])
    found = [source.find_jobs(job_id.strip(), query, attempt) for job_id in job_ids]
    jobs = [job for parts in found for job in parts]
    if output.columns and not html:
        rows = [job.row() | msgspec.structs.asdict(job.stats) for job in jobs]
        output.print_rows((SimpleNamespace(**row) for row in rows), list(rows[0]), job_tables.SELECTABLE_JOBS)
    elif not (output.is_table or html):
        output.print_rows((job.row() for job in jobs), _CSV_FIELDS)
    elif len(found) > 1:
        _show_comparison(source, site, list(map(only_part, job_ids, found)), html, output)
    elif has_parts(job_ids[0], jobs):
        show_parts(site, jobs, html, output, source.description)
    elif html:
        from collector.render.html.job import job_page
        from collector.render.html.page import write_page

        write_page(html, job_page(jobs[0], site.zone), source.description)
    else:
        print_lines(job_lines(jobs[0], output.terminal))
    return exit_code_of(source)


def _show_comparison(source: JobSource, site: Site, jobs: list[Job], html: Path | None, output: Output) -> None:
    aspects = compare(list(map(source.run_to_compare, jobs)))
    if html:
        from collector.render.html.page import write_page

        write_page(html, comparison_page(jobs, aspects, site.zone), source.description)
    else:
        print_lines(comparison_lines(jobs, aspects, output.terminal))
