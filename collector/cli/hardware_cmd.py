"""`jobspool hardware`."""

import itertools
import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import click

from collector.archive.filters import make_query
from collector.cli.exit_codes import exit_code
from collector.cli.options import (
    INPUT_FILE,
    log_timezone_option,
    node_option,
    output_options,
    range_options,
    site_options,
)
from collector.cli.reading import exit_code_of, open_archive
from collector.cluster.faults import Component, summarise
from collector.cluster.links import is_link
from collector.config.site import Site
from collector.formatting import counted
from collector.hardware.context import Context
from collector.hardware.files import HardwareFileReader, is_names_file
from collector.lifecycle.clock import clock_of
from collector.render.hardware_tables import COMPONENTS, print_faults, print_links, print_sensors
from collector.render.output import Output
from spool.batch import Batch
from spool.query import Query
from spool.records.base import Attributes, NodeAttributes
from spool.records.hardware import Hardware
from spool.records.metrics import Metrics
from spool.records.names import NAME_RULE, NODE
from spool.records.record import make_record
from spool.records.sensor import Sensor
from spool.report import Report

PRODUCER = "_hardware"
_MAX_QUOTED_CHARACTERS = 200

_MODELS_BY_VIEW: dict[str, tuple[type[Attributes], ...]] = {
    "faults": (Hardware,),
    "sensors": (Sensor,),
    "links": (Sensor, Metrics),
}
_PATH = click.Path(exists=True, path_type=Path)


def _print_view(view: str, records: Iterable[Any], output: Output, link_order: str) -> None:
    if view == "links":
        print_links(records, output, link_order)
    elif view == "sensors":
        print_sensors(records, output)
    else:
        print_faults(records, output)


@dataclass
class _SkippedLines:
    """The lines that read like a fault, but were not logged by the kernel."""

    count: int = 0
    first: str = ""

    def add(self, line: str) -> None:
        self.count += 1
        self.first = self.first or line[:_MAX_QUOTED_CHARACTERS]


def _print_decoded(records: Iterator[NodeAttributes], output: Output, only_view: str | None, link_order: str) -> bool:
    """Print the records of files, in one table for each view. Return whether there were any.

    The view of the first record is printed as it is read. The others follow, except in CSV, which has only one header.
    """

    def view_of(record: NodeAttributes) -> str:
        if not isinstance(record, Sensor):
            return "faults"
        return "links" if only_view != "sensors" and is_link(record) else "sensors"

    records = (record for record in records if only_view in (None, view_of(record)))
    first = next(records, None)
    if first is None:
        return False
    first_view = view_of(first)
    other_views = defaultdict(list)

    def records_of_first_view() -> Iterator[NodeAttributes]:
        for record in itertools.chain([first], records):
            if view_of(record) == first_view:
                yield record
            else:
                other_views[view_of(record)].append(record)

    _print_view(first_view, records_of_first_view(), output, link_order)
    for view, view_records in other_views.items():
        if output.format == "csv" or output.columns:
            logging.warning("Only %s are shown. Use --%s for the rest", first_view, view)
            continue
        if output.is_table:
            print()
        _print_view(view, view_records, output, link_order)
    return True


def _print_archived(site: Site, query: Query, output: Output, view: str | None, link_order: str) -> int:
    archive = open_archive(site)
    if view:
        _print_view(view, archive.records(query, *_MODELS_BY_VIEW[view]), output, link_order)
    elif components := summarise(archive, query):
        output.print_rows(components, Component.__struct_fields__, COMPONENTS)
    else:
        logging.info("No hardware errors in the archive. To collect them, see docs/hardware.md")
    return exit_code_of(archive)


def _write_to_spool(site: Site, records: Iterable[NodeAttributes]) -> None:
    with Batch(site.store.spool, PRODUCER) as batch:
        for record in records:
            batch.add(make_record(record))
        batch.publish()
    logging.info("Wrote %s to the spool", counted(batch.records, "record"))


@click.command("hardware")
@click.argument("files", nargs=-1, type=INPUT_FILE, metavar="[FILE]...")
@click.option("--faults", "view", flag_value="faults", help="List each error, instead of a summary by component.")
@click.option("--sensors", "view", flag_value="sensors", help="List sensor readings.")
@click.option("--links", "view", flag_value="links", help="List network links, with the highest bit error rate first.")
@click.option(
    "--by",
    type=click.Choice(["rate", "trend"]),
    default="rate",
    help="With --links: sort by the error rate, or by its increase (trend).",
)
@click.option(
    "--map",
    "maps",
    multiple=True,
    type=_PATH,
    help="With FILE: a register map that names the bits of error registers, or a directory of maps. Can be repeated.",
)
@click.option(
    "--names",
    multiple=True,
    type=_PATH,
    metavar="FILE",
    help="With FILE: a file with readable names for NVIDIA Xid codes, Cray sensor IDs, Redfish messages or nodes. "
    "Can be repeated.",
)
@click.option(
    "--archive",
    is_flag=True,
    help="With FILE: do not print the records, but write them to the spool, for the collector to archive.",
)
@log_timezone_option
@node_option
@range_options
@output_options()
@site_options()
def command(
    site: Site,
    files: tuple[Path, ...],
    view: str | None,
    by: str,
    maps: tuple[Path, ...],
    names: tuple[Path, ...],
    archive: bool,
    timezone: str | None,
    nodes: tuple[str, ...],
    clusters: tuple[str, ...],
    start: float | None,
    end: float | None,
    output: Output,
) -> int:
    """Show hardware errors, sensor readings and link error rates, from the archive or from files.

    Without FILE, it summarises the archived errors by component, with the jobs that were running there.

    Reading a FILE works without a config or an archive. It can be a kernel log (dmesg, syslog or journal text), the
    output of ipmitool or mlxlink, or Cray HWERR, SEDC or Redfish data. If it does not name its node, give that with
    --node.

    \b
    Examples:
      jobspool hardware -S 7d
      dmesg | jobspool hardware -
    """
    query = make_query(site.config, clusters, start, end, nodes=nodes)
    if not files:
        if archive or maps or names or timezone:
            raise click.UsageError("--archive, --map, --names and --timezone need a FILE")
        return _print_archived(site, query, output, view, by)

    default_node = min(query.nodes) if len(query.nodes) == 1 else ""
    if default_node and not NODE.fullmatch(default_node):
        raise click.BadParameter(f"expected {NAME_RULE}", param_hint="--node")
    cluster = ""
    if archive:
        cluster = replace(site, cluster_option=clusters[0] if clusters else None).cluster
    name_lists = [path for path in files if is_names_file(path)]
    skipped = _SkippedLines()
    context = Context(cluster, default_node, clock_of(site, timezone), skip_line=skipped.add)
    file_reader = HardwareFileReader.of(site, context, maps, (*names, *name_lists))
    report = Report()
    records = (
        record
        for path in files
        if path not in name_lists
        for record in file_reader.read(path, report.add_error)
        if query.wants_node(record.node) and query.start <= record.time.timestamp() < query.end
    )
    if archive:
        _write_to_spool(site, itertools.filterfalse(file_reader.is_archived_elsewhere, records))
    elif not _print_decoded(records, output, view, by) and not skipped.count:
        logging.info("No hardware errors or readings found")
    if skipped.count:
        logging.warning(
            "Skipped %s about hardware errors that the kernel did not log, according to the prefix. The first is %r",
            counted(skipped.count, "line"),
            skipped.first,
        )
    return exit_code(report)
