"""The page of what a cluster does now."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import tzinfo
from typing import NamedTuple

from collector.cluster.present import CORE_HOURS_PER_GPU_HOUR, RECENT_DAYS, PartitionNow, Present
from collector.formatting import clock, counted, duration, percent
from collector.health.sources import SourceStatus
from collector.nodes.outages import Outage
from collector.nodes.status import OUTAGE_STATES
from collector.render.columns import Column, Hide, always_showing
from collector.render.html import links
from collector.render.html.links import Link
from collector.render.html.page import Card, Page, Section, Table
from collector.render.html.usage import utilisation_chart
from collector.render.job_tables import LISTED_JOBS, folded_nodes
from collector.usage.report import UsageRow
from spool.records.times import HOUR, moment

_MAX_OUTAGE_ROWS, _MAX_ROWS_WITH_NODES = 8, 25
_SAME_TIME_SECONDS = 120
_count = "{:,}".format


def _with_fraction(gpus: float) -> str:
    """Format a count that may not be whole. A MIG instance or a shard is a part of a GPU."""
    return f"{round(gpus, 1):,.10g}"


_PARTITIONS = (
    Column("PARTITION", "partition"),
    Column("RUNNING_JOBS", "running_jobs", _count),
    Column("CPUS", "cores", _count),
    Column("GPUS", "gpus", _with_fraction, rank=5, hide=Hide.IF_EMPTY),
    Column("PENDING_JOBS", "pending_jobs", _count),
    Column("PENDING_CPUS", "pending_cores", _count, rank=5),
    Column("LONGEST_WAIT", "longest_wait_seconds", duration),
)
_WASTEFUL = always_showing(
    "wasted_core_hours", [one for one in LISTED_JOBS if one.field not in ("state", "start_time", "queue_seconds")]
)
_SOURCES = (
    Column("SOURCE", "name"),
    Column("LAST_SUCCESS", "last_success", show_seconds=False),
    Column("PROBLEM", "problem"),
)


class _SharedOutage(NamedTuple):
    """The same outage of one node or of many."""

    #: A host list.
    nodes: str | None
    node_count: int
    first: Outage


_OUTAGES = (
    Column("NODES", "nodes"),
    Column("STATE", compute=lambda row: row.first.state.replace("_", " ")),
    Column("START", compute=lambda row: row.first.start_time, rank=5, show_seconds=False),
    Column("END", compute=lambda row: row.first.end_time, rank=5, hide=Hide.IF_UNKNOWN, show_seconds=False),
    Column("DURATION", number_format=duration, compute=lambda row: row.first.seconds),
    Column("SET_BY", compute=lambda row: row.first.set_by, rank=5, hide=Hide.IF_UNKNOWN),
    Column("REASON", compute=lambda row: row.first.reason),
)


def overview_page(
    present: Present, by_day: Sequence[UsageRow], sources: dict[str, SourceStatus], now: float, zone: tzinfo | None
) -> Page:
    """`sources` are those of the collector. There are none for a cluster whose records come from elsewhere."""
    troubles = {name: trouble for name, source in sorted(sources.items()) if (trouble := source.trouble(now))}
    utilisation = utilisation_chart(by_day, "day")
    sections = [
        _partitions(present, zone),
        _wasteful(present, zone),
        _outages("Outages", present.cluster, _ongoing(present.outages), _MAX_OUTAGE_ROWS, zone)
        if present.nodes.count
        else None,
        utilisation and replace(utilisation, note="", links=[("All usage", Link(links.USAGE, _scope(present)))]),
        _health(sources, troubles, zone),
    ]
    cards = [*_cards(present), *([_health_card(troubles)] if sources else [])]
    facts = [("As of", clock(moment(present.time), zone, seconds=False))]
    for label, time in (("Jobs as of", present.jobs_time), ("Nodes as of", present.last_poll)):
        if time is not None and time < present.time - _SAME_TIME_SECONDS:
            facts.append((label, clock(moment(time), zone, seconds=False)))
    return Page(f"Cluster {present.cluster}", facts, cards, zone, list(filter(None, sections)))


def _scope(present: Present) -> dict[str, links.Value]:
    return {"cluster": present.cluster, "from": links.since(present.time)}


def _jobs_link(present: Present, outcome: str, partition: str | None = None, sort: str | None = None) -> Link:
    filters = {"outcome": outcome, "partition": partition and links.exactly(partition), "sort": sort}
    return Link(links.JOBS, {**filters, **_scope(present)})


def _cards(present: Present) -> Iterator[Card]:
    partitions, nodes = present.partitions, present.nodes
    yield Card("Running jobs", _count(sum(one.running_jobs for one in partitions)), link=_jobs_link(present, "running"))
    yield Card("Pending jobs", _count(sum(one.pending_jobs for one in partitions)), link=_jobs_link(present, "pending"))
    for title, held, total in (
        ("CPUs allocated", sum(one.cores for one in partitions), nodes.cpus),
        ("GPUs allocated", sum(one.gpus for one in partitions), nodes.gpus),
    ):
        if total:
            yield Card(
                title, percent(held / total), f"{_with_fraction(held)} of {_with_fraction(total)}", share=held / total
            )
    if nodes.count:
        out_of_service = sum(nodes.counts.get(state, 0) for state in OUTAGE_STATES)
        link = Link(links.NODES, {"cluster": present.cluster})
        yield Card("Nodes out of service", _count(out_of_service), f"of {nodes.count:,}", link=link)


def _partitions(present: Present, zone: tzinfo | None) -> Section:
    def link_of(row: PartitionNow, field: str | None) -> Link | None:
        outcome = {"running_jobs": "running", "pending_jobs": "pending"}.get(field or "")
        return _jobs_link(present, outcome, row.partition) if outcome and getattr(row, field or "") else None

    if not present.partitions:
        return Section("Running and waiting", "No job is running or pending.")
    return Section("Running and waiting", tables=[Table.of(present.partitions, _PARTITIONS, zone, link_of)])


def _wasteful(present: Present, zone: tzinfo | None) -> Section:
    heading = "Most wasteful running jobs"
    if not present.wasteful:
        return Section(heading, "No running job is measured to leave much of its allocation unused.")
    note = f"By the hours that they have left unused so far. A GPU-hour counts as {CORE_HOURS_PER_GPU_HOUR} core-hours."
    more = [("All running jobs", _jobs_link(present, "running", sort="-wasted_core_hours"))]
    return Section(heading, note, tables=[Table.of(present.wasteful, _WASTEFUL, zone)], links=more)


def _outages(heading: str, cluster: str, outages: Sequence[Outage], max_rows: int, zone: tzinfo | None) -> Section:
    """List the first outages. Nodes that went out of service together, for one reason, share a row."""

    def link_of(row: _SharedOutage, field: str | None) -> Link | None:
        if field != "nodes":
            return None
        if row.node_count == 1:
            end = row.first.end + HOUR if row.first.end_time else None
            return links.node_link(cluster, row.first.node, row.first.start - HOUR, end)
        return links.nodes_link(cluster, row.nodes)

    if not outages:
        return Section(heading, "There are none.")
    groups: dict[object, list[Outage]] = defaultdict(list)
    for outage in outages:
        start = outage.start
        end_hour = outage.end_time and (start + outage.seconds) // HOUR
        groups[outage.state, outage.reason, start // HOUR, end_hour].append(outage)
    shown = itertools.islice(groups.values(), max_rows)
    rows = [_SharedOutage(folded_nodes([outage.node for outage in group]), len(group), group[-1]) for group in shown]
    left_out = len(outages) - sum(row.node_count for row in rows)
    note = f"{counted(left_out, 'earlier outage')} left out. The command jobspool nodes lists all." if left_out else ""
    return Section(heading, note, tables=[Table.of(rows, _OUTAGES, zone, link_of)])


def _ongoing(outages: Sequence[Outage]) -> list[Outage]:
    return [outage for outage in outages if outage.end_time is None]


def outage_sections(cluster: str, outages: Sequence[Outage], zone: tzinfo | None) -> list[Section]:
    """Return what the page of the nodes says about their outages."""
    ended_heading = f"Outages that ended in the last {RECENT_DAYS} days"
    by_heading = {"Out of service": _ongoing(outages), ended_heading: [one for one in outages if one.end_time]}
    return [_outages(heading, cluster, some, _MAX_ROWS_WITH_NODES, zone) for heading, some in by_heading.items()]


def _health_card(troubles: dict[str, str]) -> Card:
    if troubles:
        return Card("Collector", "Failing", f"{counted(len(troubles), 'source')}, see below")
    return Card("Collector", "Working")


def _health(sources: dict[str, SourceStatus], troubles: dict[str, str], zone: tzinfo | None) -> Section:
    heading, more = "The collector", "The command jobspool status also checks the nodes' agents and the spool."
    if not sources:
        return Section(heading, "No collector has reported for this cluster.")
    if not troubles:
        last_time = clock(max(source.time for source in sources.values()), zone, seconds=False)
        return Section(
            heading, f"All of its {counted(len(sources), 'source')} work. It last ran at {last_time}. {more}"
        )
    rows = [
        {"name": name, "last_success": sources[name].last_success, "problem": trouble}
        for name, trouble in troubles.items()
    ]
    return Section(heading, more, tables=[Table.of(rows, _SOURCES, zone)])
