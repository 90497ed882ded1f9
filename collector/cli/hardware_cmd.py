import itertools
import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
import msgspec

from collector.archive.filters import make_query
from collector.cli.options import exit_code, format_option, node_option, range_options, site_options, timezone_option
from collector.cli.reading import exit_code_of, open_archive
from collector.config.site import Site
from collector.hardware.context import Context
from collector.hardware.files import Decoding, is_names
from collector.lifecycle.clock import clock_of
from collector.render.hardware_views import is_link, print_links, print_sensors
from collector.render.output import print_rows
from spool.batch import Batch
from spool.query import Query
from spool.records.base import NodeAttributes
from spool.records.hardware import Hardware
from spool.records.kinds import MODELS
from spool.records.names import NAME_RULE, NODE
from spool.records.record import make_record
from spool.records.sensor import Sensor
from spool.report import Report

PRODUCER = "_hardware"
_COLUMNS = [name for name in Hardware.__struct_fields__ if name not in ("cluster", "log", "rank", "time_estimated")]
_TABLE = ("time", "uptime_seconds", "node", "kind", "severity", "component", "count", "status", "message")
_KINDS = {"faults": ("hardware",), "sensors": ("sensor",), "links": ("sensor", "metrics")}
_FILE = click.Path(exists=True, path_type=Path)


def _fault_row(fault: Hardware) -> dict[str, Any]:
    row = {name: getattr(fault, name) for name in _COLUMNS}
    return row | {"time": None if fault.time_estimated else fault.time, "node": fault.node or None}


def _print_faults(faults: Iterable[Hardware], form: str) -> None:
    rows: Iterable[dict[str, Any]] = map(_fault_row, faults)
    if form == "table":
        rows = list(rows)
    print_rows(rows, form, _COLUMNS, [c for c in _TABLE if form != "table" or any(r[c] is not None for r in rows)])


def _print(view: str, records: Iterable[Any], form: str, by: str) -> None:
    if view == "links":
        print_links(records, form, by)
    else:
        (print_sensors if view == "sensors" else _print_faults)(records, form)


def _print_found(records: Iterator[NodeAttributes], form: str, wanted: str | None, by: str) -> None:
    """The kind of row that comes first streams. Other kinds follow it, but for CSV, which has one header."""

    def view_of(record: NodeAttributes) -> str:
        if not isinstance(record, Sensor):
            return "faults"
        return "links" if wanted != "sensors" and is_link(record) else "sensors"

    records = (record for record in records if wanted in (None, view_of(record)))
    if (first := next(records, None)) is None:
        logging.info("no hardware errors or readings were found")
        return
    later = defaultdict(list)

    def like_the_first() -> Iterator[NodeAttributes]:
        for record in itertools.chain([first], records):
            if view_of(record) == view_of(first):
                yield record
            else:
                later[view_of(record)].append(record)

    _print(view_of(first), like_the_first(), form, by)
    for view, some in later.items():
        if form == "csv":
            logging.warning("CSV has one kind of row; --%s gives the others", view)
        else:
            print(end="\n" * (form == "table"), flush=True)
            _print(view, some, form, by)


def _of_archive(site: Site, query: Query, form: str, view: str | None, by: str) -> int:
    from collector.cluster.faults import Component, summarise

    archive = open_archive(site)

    if view:
        _print(view, archive.records(query, *(MODELS[kind] for kind in _KINDS[view])), form, by)
    elif rows := summarise(archive, query):
        table = ["node", "component", "kind", "severity", "faults", "errors", "last", "jobs", "message"]
        shown = (msgspec.structs.asdict(row) | {"jobs": _some(row.jobs)} for row in rows) if form == "table" else rows
        print_rows(shown, form, Component.__struct_fields__, ["cluster"] * (len({r.cluster for r in rows}) > 1) + table)
    else:
        logging.info("no hardware errors are archived; docs/hardware.md says how to collect them")
    return exit_code_of(archive)


def _some(jobs: list[str]) -> str | None:
    return ",".join(jobs[:4]) + f" and {len(jobs) - 4} more" * (len(jobs) > 4) or None


@click.command("hardware")
@site_options()
@click.argument("files", nargs=-1, type=click.Path(exists=True, dir_okay=False, allow_dash=True, path_type=Path))
@click.option("--faults", "view", flag_value="faults", help="List each archived fault, and no summary.")
@click.option("--sensors", "view", flag_value="sensors", help="Show sensors' readings.")
@click.option("--links", "view", flag_value="links", help="Rank links by their bit error rate.")
@click.option("--by", type=click.Choice(["rate", "trend"]), default="rate", help="How links are ranked.")
@click.option("--map", "maps", multiple=True, type=_FILE, help="A register map, or a directory of them. Repeatable.")
@click.option("--names", multiple=True, type=_FILE, help="Names of Xids, scan ids, messages or nodes. Repeatable.")
@click.option("--archive", is_flag=True, help="Put the records of FILES into the spool, and print none.")
@timezone_option
@node_option
@range_options
@format_option()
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
    form: str,
) -> int:
    """Decode the hardware errors and readings in FILES, which needs no set-up, or else sum up the archive's.

    FILES are kernel logs (dmesg, syslog or journal text), Cray's HWERR lines, SEDC readings and Redfish events,
    or the output of ipmitool and mlxlink. With one --node, what names no node is that one's.
    """
    query = make_query(site.config, clusters, start, end, nodes=nodes)
    if not files:
        if archive or maps or names or timezone:
            raise click.UsageError("--archive, --map, --names and --timezone are for FILES")
        return _of_archive(site, query, form, view, by)
    node = min(query.nodes) if len(query.nodes) == 1 else ""
    if node and not NODE.fullmatch(node):
        raise click.BadParameter(f"expected {NAME_RULE}", param_hint="--node")
    cluster = replace(site, cluster_option=clusters[0] if clusters else None).cluster if archive else ""
    lists, report = [path for path in files if is_names(path)], Report()
    decoding = Decoding.of(site, Context(cluster, node, clock_of(site, timezone)), maps, (*names, *lists))
    records = (
        record
        for path in files
        if path not in lists
        for record in decoding.read(path, report.add_error)
        if query.wants_node(record.node) and query.start <= record.time.timestamp() < query.end
    )
    if archive:
        with Batch(site.store.spool, PRODUCER) as batch:
            for record in records:
                batch.add(make_record(record))
            batch.publish()
        logging.info("spooled %d records", batch.records)
    else:
        _print_found(records, form, view, by)
    return exit_code(report)
