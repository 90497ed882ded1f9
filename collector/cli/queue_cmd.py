"""`jobspool queue`."""

import sys
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from collector.archive.filters import make_query
from collector.cli.exit_codes import exit_code
from collector.cli.options import INPUT_FILE, Time, output_options, site_options, tz_option
from collector.cli.reading import exit_code_of, open_archive
from collector.config.site import Site
from collector.queue.documents import monit_documents, wmstats_document
from collector.queue.elements import read_elements
from collector.queue.engine import Band, bands_from, summarise
from collector.render.output import Output, print_lines
from collector.render.queue_text import queue_lines
from spool.errors import JobspoolError, UsageError
from spool.intake.unpack import CorruptError
from spool.records.queue import Queue
from spool.records.times import moment
from spool.report import Report
from spool.text import path_text

_CSV_FIELDS = (
    "agent_url",
    "type",
    "status",
    "agent_name",
    "priority",
    "site_name",
    "num_elem",
    "sum_jobs",
    "max_jobs_elem",
)


class PriorityBands(click.ParamType[Band | None]):
    """One number, which is the width of each band, or the lower bounds of the bands."""

    name = "bands"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Band | None:
        try:
            numbers = [int(part) for part in str(value).split(",")]
        except ValueError:
            numbers = [0]
        if len(numbers) > 1:
            return bands_from(numbers)
        (width,) = numbers
        if width < 1:
            self.fail(f"{value!r}. Use a width such as 1000, or lower bounds such as 0,100,5000")
        return lambda priority: priority // width * width


def _queue_of_file(site: Site, path: Path, band: Band | None, report: Report) -> Queue:
    config = site.config.queue
    name = path_text(path)
    started = time.time()
    data = sys.stdin.buffer.read() if str(path) == "-" else path.read_bytes()
    elements = read_elements(data, lambda problem: report.add_error(f"{name} {problem}"))
    try:
        queue = summarise(elements, moment(int(started)), "", band or bands_from(config.priority_bands))
    except (ValueError, CorruptError) as error:
        raise JobspoolError(f"{name}: {error}") from None
    if report.problems and not any(work.num_elem for work in queue.workByStatus.values()):
        raise JobspoolError(f"{name} contains no valid element")
    queue.agent_url = config.agent_url
    queue.total_query_time = max(int(time.time() - started), 0)
    return queue


def _current_queue(site: Site, clusters: tuple[str, ...], band: Band | None, report: Report) -> Queue:
    from collector.queue.summary import summary_now

    if not site.has_slurm:
        raise UsageError(
            "Slurm was not found, or is disabled by `slurm.enabled`. "
            "Use --at TIME for an archived summary, or --elements FILE"
        )
    if not site.config.all_cluster_names(site.cluster).issuperset(clusters):
        raise UsageError(f"Only the queue of {site.cluster} can be queried from here. For another cluster, use --at")
    return summary_now(site, report, band)


def _print_queue(queue: Queue, output: Output) -> None:
    if output.is_table:
        print_lines(queue_lines(queue, output.terminal, output.columns))
    elif output.format == "json":
        document = wmstats_document(queue)
        output.print_rows([document], list(document))
    elif output.format == "monit":
        replace(output, format="json").print_rows(monit_documents(queue), _CSV_FIELDS)
    else:
        output.print_rows(monit_documents(queue), _CSV_FIELDS)


@click.command("queue")
@click.option("--at", type=Time(), help="Show the queue as it was at this time, such as 07:15 or 2h, from the archive.")
@click.option("-M", "--cluster", "clusters", multiple=True, metavar="NAME", help="With --at: the cluster to show.")
@click.option(
    "--priority-bands",
    "band",
    type=PriorityBands(),
    help="Group priorities into ranges. Give one range size (1000), or the start of each range (0,100,5000).",
)
@click.option(
    "--elements",
    type=INPUT_FILE,
    metavar="FILE",
    help="For CMS sites: summarise this JSON file of WorkQueue elements instead of Slurm's queue.",
)
@tz_option
@output_options("monit")
@site_options()
def command(
    site: Site, elements: Path | None, at: float | None, clusters: tuple[str, ...], band: Band | None, output: Output
) -> int:
    """Summarise Slurm's queue: jobs by state, and pending jobs by reason, priority and partition.

    It also lists pending jobs that no partition can run.

    The formats json, monit and csv are for the monitoring systems of CERN's CMS experiment. json is one WMStats
    document. monit and csv have one MonIT document per line.

    \b
    Examples:
      jobspool queue
      jobspool queue --at 07:15
    """
    if at is not None and (elements or band):
        raise click.UsageError("--at cannot be used with --elements or --priority-bands")
    if at is not None:
        from collector.queue.summary import summary_at

        archive = open_archive(site)
        _print_queue(summary_at(archive, make_query(site.config, clusters), at, site.zone), output)
        return exit_code_of(archive)
    report = Report()
    queue = _queue_of_file(site, elements, band, report) if elements else _current_queue(site, clusters, band, report)
    _print_queue(queue, output)
    return exit_code(report)
