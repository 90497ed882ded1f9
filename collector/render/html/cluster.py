"""The HTML page of a cluster. What it has no data for is left out."""

import bisect
import itertools
import math
import statistics
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, tzinfo

from collector.cluster.hour_overview import STATES
from collector.cluster.overview import Overview
from collector.formatting import amount, clock, counted, duration, percent
from collector.queue.engine import NO_POSSIBLE_SITE
from collector.render.columns import Column
from collector.render.hardware_tables import COMPONENTS
from collector.render.html import plots
from collector.render.html.page import Card, Page, Section, Table
from collector.render.html.plots import TimePlots
from collector.render.job_tables import JOBS, total_columns
from collector.render.node_tables import OUTAGE_TOTALS
from slurm import hostlist
from spool.records.times import DAY, HOUR, moment

_STATE_COLOURS = (plots.BLUE, plots.LIGHT_BLUE, "#a6d96a", plots.ORANGE, plots.RED, plots.DARK_GREY)
_COVERAGE_COLOURS = (plots.RED, "#fdb863", "#e3eef7")
#: The upper bounds of the bars in the histogram of waits.
_WAIT_BOUNDS_SECONDS = (10, 60, 600, HOUR, 6 * HOUR, DAY)
_MAX_HEAT_MAP_ROWS = 500
_MAX_GROUPS = 10
_MAX_OUTAGE_ROWS = 100

#: The wasted hours come right after the job and its user, so that a long name cannot push them out of sight.
_FIRST_FIELDS = ("cluster", "full_id", "user", "wasted_core_hours", "wasted_gpu_hours")
_WASTE_COLUMNS = sorted(JOBS, key=lambda column: column.field not in _FIRST_FIELDS)
_WAIT_COLUMNS = (
    Column("PARTITION", "partition"),
    Column("JOBS", "jobs", "{:,}".format),
    Column("MEDIAN", "median", duration),
    Column("90TH_PERCENTILE", "p90", duration),
    Column("LONGEST", "longest", duration),
)


def cluster_page(overview: Overview, zone: tzinfo | None = UTC) -> Page:
    bins = overview.bins
    facts = [
        ("From", clock(moment(bins.start), zone)),
        ("To", clock(moment(bins.end), zone)),
        ("Nodes", f"{len(overview.coverage):,}"),
        ("Attempts", f"{sum(total.jobs for total in overview.totals['cluster']):,}"),
    ]
    plotter = TimePlots(bins, zone)
    sections = [
        _utilisation(overview, plotter),
        _node_states(overview, plotter),
        *_outages(overview),
        _queue(overview, plotter),
        _waits(overview),
        _waste(overview, zone),
        _hardware(overview, zone),
        _coverage(overview, plotter),
    ]
    return Page(f"Cluster {overview.cluster}", facts, list(_cards(overview)), zone, list(filter(None, sections)))


def _hours_cards(resource: str, share: float | None, hours: float, wasted: float, unmeasured: float) -> Iterator[Card]:
    if hours:
        yield Card(f"{resource}-hours delivered", amount(hours))
    if share is not None:
        detail = f"{amount(wasted)} of {amount(hours)} {resource}-hours wasted"
        source = f"{amount(unmeasured)} not measured" if unmeasured else ""
        yield Card(f"Jobs' {resource} efficiency", percent(share), detail, source, share)


def _has_samples(overview: Overview) -> bool:
    return any(map(any, overview.coverage.values()))


def _cards(overview: Overview) -> Iterator[Card]:
    for total in overview.totals["cluster"]:
        yield from _hours_cards(
            "CPU", total.cpu_efficiency, total.core_hours, total.wasted_core_hours, total.unmeasured_core_hours
        )
        yield from _hours_cards(
            "GPU", total.gpu_efficiency, total.gpu_hours, total.wasted_gpu_hours, total.unmeasured_gpu_hours
        )
    if waits := list(itertools.chain.from_iterable(overview.waits.values())):
        yield Card("Median wait", duration(statistics.median(waits)), f"of {counted(len(waits), 'job')} that started")
    if _has_samples(overview):
        share = round(statistics.fmean(map(statistics.fmean, overview.coverage.values())), 6)
        yield Card("Coverage", percent(share), "of the nodes' time was sampled", share=share)


def _utilisation(overview: Overview, plotter: TimePlots) -> Section | None:
    stats = []
    for title, measure in (("CPUs", "cores"), ("GPUs", "gpus")):
        busy = overview.load.busy_gpus() if measure == "gpus" else overview.load.line("busy_cores")
        limits: dict[str, plots.Values] = {
            "allocated to jobs": [round(value, 2) for value in overview.held[measure]],
            "on the sampled nodes": overview.load.line(measure),
        }
        limits = {name: values for name, values in limits.items() if any(values)}
        if any(busy) or (limits and _has_samples(overview)):
            stats.append(plotter.lines(title, {"busy": busy}, limits))
        elif limits:
            stats.append(plotter.lines(title, limits, {}))
    if not stats:
        return None
    note = "Busy counts every process on the sampled nodes, and each GPU whose load is known. Grey is unmeasured."
    return Section("Utilisation", note if _has_samples(overview) else "", plots=stats)


def _node_states(overview: Overview, plotter: TimePlots) -> Section | None:
    if not overview.states:
        return None
    plot = plotter.stacked("Nodes", overview.states, dict(zip(STATES, _STATE_COLOURS, strict=True)))
    return Section("Node states", "Grey marks the times in which Slurm was not polled.", plots=[plot])


def _outages(overview: Overview) -> Iterator[Section]:
    if not overview.outages:
        if overview.states:
            yield Section("Outages", "No outage of a node was recorded in this period.")
        return
    names = ", ".join(hostlist.fold(node for total in overview.outages for node in total.nodes))
    points = [f"Nodes that were out of service: {names}."]
    note = "For each outage's times and author, run: jobspool nodes"
    if len(overview.outages) > _MAX_OUTAGE_ROWS:
        note = f"The table has the {_MAX_OUTAGE_ROWS} nodes that were out of service for longest. {note}"
    table = Table.of(overview.outages[:_MAX_OUTAGE_ROWS], OUTAGE_TOTALS["node"], UTC)
    yield Section("Outages", note, points, tables=[table])


def _queue(overview: Overview, plotter: TimePlots) -> Section | None:
    if not overview.running:
        return None
    stats = []
    if overview.waiting:
        colours = dict(zip(overview.waiting, itertools.cycle(plots.COLOURS), strict=False)) | {
            NO_POSSIBLE_SITE: plots.RED
        }
        stats.append(plotter.stacked("Pending jobs", overview.waiting, colours))
    stats.append(plotter.lines("Running jobs", {"running": overview.running}, {}))
    note = (
        f"A job that could run in several partitions is split between them. {NO_POSSIBLE_SITE} has those that fit none."
    )
    return Section("Queue", note, plots=stats)


def _waits(overview: Overview) -> Section | None:
    if not overview.waits:
        return None
    all_waits = itertools.chain.from_iterable(overview.waits.values())
    counts = Counter(bisect.bisect(_WAIT_BOUNDS_SECONDS, wait) for wait in all_waits)
    labels = [*(f"under {duration(bound)}" for bound in _WAIT_BOUNDS_SECONDS), "longer"]
    rows = [_wait_row(partition, sorted(waits)) for partition, waits in sorted(overview.waits.items())]
    return Section(
        "Queue waits",
        "The time from submission to start, for the jobs that started in this period.",
        plots=[plots.bars("Jobs", {label: counts[index] for index, label in enumerate(labels)})],
        tables=[Table.of(rows, _WAIT_COLUMNS, UTC)],
    )


def _wait_row(partition: str, sorted_waits: list[float]) -> dict[str, object]:
    return {
        "partition": partition,
        "jobs": len(sorted_waits),
        "median": statistics.median(sorted_waits),
        "p90": sorted_waits[math.ceil(0.9 * len(sorted_waits)) - 1],
        "longest": sorted_waits[-1],
    }


def _waste(overview: Overview, zone: tzinfo | None) -> Section | None:
    if not overview.wasteful:
        return None
    tables = [Table.of(overview.wasteful, _WASTE_COLUMNS, zone)]
    for group in ("account", "user"):
        tables.append(Table.of(overview.totals[group][:_MAX_GROUPS], total_columns(group, field="group"), zone))
    return Section("Most wasteful jobs", "The jobs, accounts and users with the most unused hours.", tables=tables)


def _hardware(overview: Overview, zone: tzinfo | None) -> Section | None:
    if not overview.components:
        return None
    table = Table.of(overview.components, COMPONENTS, zone)
    return Section("Hardware errors", "The components with the worst errors.", tables=[table])


def _coverage(overview: Overview, plotter: TimePlots) -> Section | None:
    """Draw a heat map. If nodes must share a row, it shows their lowest coverage, so that no gap is hidden."""
    if not _has_samples(overview):
        return None
    names = list(overview.coverage)
    nodes_per_row = math.ceil(len(names) / _MAX_HEAT_MAP_ROWS)
    rows = {}
    for start in range(0, len(names), nodes_per_row):
        group = names[start : start + nodes_per_row]
        label = group[0] if len(group) == 1 else f"{group[0]} to {group[-1]}"
        shares_by_bin = zip(*(overview.coverage[name] for name in group), strict=True)
        rows[label] = [round(100 * min(shares)) for shares in shares_by_bin]
    note = "For the reasons, run: jobspool coverage --gaps"
    if nodes_per_row > 1:
        note = f"Each row shows the worst of {nodes_per_row} nodes. {note}"
    silent = [name for name, shares in overview.coverage.items() if not any(shares)]
    points = [f"No samples were received from {','.join(hostlist.fold(silent))}."] if silent else []
    return Section("Coverage", note, points, [plotter.heat_map("Samples received, %", rows, 100, _COVERAGE_COLOURS)])
