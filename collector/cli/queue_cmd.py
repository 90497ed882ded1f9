import sys
import time
from pathlib import Path
from typing import Any

import click

from collector.archive.filters import make_query
from collector.cli.options import Time, exit_code, format_option, site_options
from collector.cli.reading import exit_code_of, open_archive
from collector.config.site import Site
from collector.queue.documents import monit_documents, wmstats_document
from collector.queue.elements import read_elements
from collector.queue.engine import Band, bands_from, summarise
from collector.render.output import print_rows
from collector.render.queue_text import queue_lines
from spool.errors import JobspoolError, UsageError
from spool.intake.unpack import CorruptError
from spool.records.queue import Queue
from spool.records.times import moment
from spool.report import Report
from spool.text import path_text

_COLUMNS = (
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


class Bands(click.ParamType[Band | None]):
    name = "bands"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Band | None:
        try:
            width, *more = map(int, str(value).split(","))
        except ValueError:
            width, more = 0, []
        if not more and width < 1:
            self.fail(f"{value!r} names no bands. Give their width, as in 1000, or their floors, as in 0,100,5000.")
        return bands_from([width, *more]) if more else lambda priority: priority // width * width


def _of_file(site: Site, path: Path, band: Band | None, report: Report) -> Queue:
    config, name, started = site.config.queue, path_text(path), time.time()
    data = sys.stdin.buffer.read() if str(path) == "-" else path.read_bytes()
    elements = read_elements(data, lambda problem: report.add_error(f"{name} {problem}"))
    try:
        band = band or bands_from(config.priority_bands)
        queue = summarise(elements, moment(int(started)), "", band)
    except (ValueError, CorruptError) as error:
        raise JobspoolError(f"{name}: {error}") from None
    if report.problems and not any(work.num_elem for work in queue.workByStatus.values()):
        raise JobspoolError(f"{name} holds no element that can be read")
    queue.agent_url, queue.total_query_time = config.agent_url, max(int(time.time() - started), 0)
    return queue


@click.command("queue")
@site_options()
@click.option(
    "--elements",
    type=click.Path(exists=True, dir_okay=False, allow_dash=True, path_type=Path),
    help="WorkQueue's elements, as a JSON list or JSON Lines, in place of Slurm's queue.",
)
@click.option("--at", type=Time(), help="The last summary that the collector archived by this time.")
@click.option("--cluster", "clusters", multiple=True, metavar="NAME", help="With --at: the cluster.")
@click.option("--priority-bands", "band", type=Bands(), help="Their width, as in 1000, or floors, as in 0,100,5000.")
@format_option("monit")
def command(
    site: Site, elements: Path | None, at: float | None, clusters: tuple[str, ...], band: Band | None, form: str
) -> int:
    """Sum up the work that waits: by status, priority and agent, and by the sites at which it could run.

    json is one WMStats document. monit and csv are MonIT's flat documents, one a line.
    """
    report, code = Report(), 0
    if at is not None and (elements or band):
        raise click.UsageError("--at shows a summary as it was made, and takes no --elements or --priority-bands")
    if elements:
        queue = _of_file(site, elements, band, report)
    else:
        from collector.queue.cycle import summary_at, summary_now

        if at is not None:
            archive = open_archive(site)
            queue = summary_at(archive, make_query(site.config, clusters), at)
            code = exit_code_of(archive)
        elif not site.has_slurm:
            raise UsageError(
                "there is no Slurm here to ask; give --elements FILE, or --at TIME for an archived summary"
            )
        elif not site.config.cluster_spellings(site.cluster).issuperset(clusters):
            raise UsageError(f"only the queue of {site.cluster} can be asked here; --at shows another's archived one")
        else:
            queue = summary_now(site, report, band)
    if form == "table":
        print("\n".join(queue_lines(queue)))
    elif form == "json":
        print_rows([wmstats_document(queue)], form, ())
    else:
        print_rows(monit_documents(queue), "json" if form == "monit" else form, _COLUMNS)
    return code or exit_code(report)
