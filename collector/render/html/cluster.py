"""The page of a cluster."""

import bisect
import itertools
import math
import statistics
from collections import Counter
from collections.abc import Iterator

from collector.cluster.overview import STATES, Overview
from collector.formatting import amount, clock, counted, duration, percent
from collector.queue.engine import NOWHERE
from collector.render import job_summary as summary
from collector.render.html import plots
from collector.render.html.page import Card, Page, Section, Table
from slurm import hostlist
from spool.records.times import DAY, HOUR, moment

_STATE_COLOURS = (plots.BLUE, plots.LIGHT, "#a6d96a", plots.ORANGE, plots.RED, plots.DARK)
_WAITS = (10, 60, 600, HOUR, 6 * HOUR, DAY)
_MOST_ROWS, _MOST_GROUPS = 500, 10


def cluster_page(overview: Overview) -> Page:
    columns = overview.columns
    facts = [("From", f"{clock(moment(columns.start))} UTC"), ("To", f"{clock(moment(columns.end))} UTC")]
    facts += [
        ("Nodes", f"{len(overview.coverage):,}"),
        ("Attempts", f"{sum(t.jobs for t in overview.totals['cluster']):,}"),
    ]
    sections = [part(overview) for part in (_use, _states, _queue, _waits, _waste, _hardware, _coverage)]
    return Page(f"Cluster {overview.cluster}", facts, list(_cards(overview)), sections)


def _cards(overview: Overview) -> Iterator[Card]:
    for total in overview.totals["cluster"]:
        for what, unit, held, wasted, unmeasured, share in (
            (
                "CPU",
                "core",
                total.core_hours,
                total.wasted_core_hours,
                total.unmeasured_core_hours,
                total.cpu_efficiency,
            ),
            ("GPU", "GPU", total.gpu_hours, total.wasted_gpu_hours, total.unmeasured_gpu_hours, total.gpu_efficiency),
        ):
            if held:
                detail = f"{amount(wasted)} of {amount(held)} {unit}-hours wasted"
                yield Card(
                    f"Jobs' {what} efficiency", percent(share), detail, f"{amount(unmeasured)} not measured", share
                )
    if waits := [wait for some in overview.waits.values() for wait in some]:
        yield Card("Median wait", duration(statistics.median(waits)), f"of {counted(len(waits), 'job')} that started")
    if overview.coverage:
        share = round(statistics.fmean(map(statistics.fmean, overview.coverage.values())), 6)
        yield Card("Coverage", percent(share), "of the nodes' time was sampled", share=share)


def _use(overview: Overview) -> Section:
    found = []
    for title, measure in (("Cores", "cores"), ("GPUs", "gpus")):
        busy, held = overview.load.line(f"busy_{measure}"), [round(value, 2) for value in overview.held[measure]]
        bounds: dict[str, plots.Values] = {
            "allocated to jobs": held,
            "on the sampled nodes": overview.load.line(measure),
        }
        if any(busy) or any(map(any, bounds.values())):
            shown = {name: line for name, line in bounds.items() if any(line)}
            found.append(plots.lines(title, overview.columns, {"busy": busy}, shown))
    note = "Busy counts every process on the nodes that were sampled. Grey is a time with no samples."
    return Section(
        "Utilisation", note if found else "It takes two samples of a node, or a job, to show any use.", plots=found
    )


def _states(overview: Overview) -> Section:
    if not overview.states:
        return Section("Node states", "Slurm was not polled in this time.")
    plot = plots.stacked("Nodes", overview.columns, overview.states, dict(zip(STATES, _STATE_COLOURS, strict=True)))
    return Section("Node states", "Grey is a time in which Slurm was not polled.", plots=[plot])


def _queue(overview: Overview) -> Section:
    if not overview.running:
        return Section("Queue", "No summary of the queue was archived in this time.")
    colours = dict(zip(overview.waiting, itertools.cycle(plots.COLOURS), strict=False)) | {NOWHERE: plots.RED}
    found = [plots.stacked("Waiting jobs", overview.columns, overview.waiting, colours)] if overview.waiting else []
    found.append(plots.lines("Running jobs", overview.columns, {"running": overview.running}, {}))
    note = f"A job that could run in several partitions is shared among them, and one that fits none is at {NOWHERE}."
    return Section("Queue", note, plots=found)


def _waits(overview: Overview) -> Section:
    if not overview.waits:
        return Section("Queue waits", "No job is known to have started in this time.")
    counts = Counter(bisect.bisect(_WAITS, wait) for waits in overview.waits.values() for wait in waits)
    names = [*(f"under {duration(bound)}" for bound in _WAITS), "longer"]
    rows = []
    for partition, waits in sorted(overview.waits.items()):
        waits = sorted(waits)
        ranks = (statistics.median(waits), waits[math.ceil(0.9 * len(waits)) - 1], waits[-1])
        rows.append((partition, f"{len(waits):,}", *map(duration, ranks)))
    return Section(
        "Queue waits",
        "From submission to start, of the jobs that started in this time.",
        plots=[plots.bars("Jobs", {name: counts[n] for n, name in enumerate(names)})],
        tables=[Table(("Partition", "Jobs", "Median", "90th percentile", "Longest"), rows)],
    )


def _waste(overview: Overview) -> Section:
    if not overview.wasteful:
        return Section("Most wasteful jobs", "No job is known to have left cores or GPUs unused.")
    jobs = [(*summary.job_cells(r), amount(r.wasted_core_hours), amount(r.wasted_gpu_hours)) for r in overview.wasteful]
    tables = [Table((*summary.JOB_HEADS, "Wasted core-h", "GPU-h"), jobs, 5)]
    for name in ("account", "user"):
        rows = [summary.total_cells(total) for total in overview.totals[name][:_MOST_GROUPS]]
        tables.append(Table((name.title(), *summary.TOTAL_HEADS), rows))
    return Section("Most wasteful jobs", "Then the accounts and the users that wasted the most.", tables=tables)


def _hardware(overview: Overview) -> Section:
    if not overview.components:
        return Section("Worst components", "No hardware error was archived in this time.")
    rows = [(*summary.fault_cells(part), f"{len(part.jobs):,}") for part in overview.components]
    return Section("Worst components", tables=[Table((*summary.FAULT_HEADS, "Jobs there"), rows, 6)])


def _coverage(overview: Overview) -> Section:
    """With more nodes than a picture has rows, each row shows the worst of some, so that no gap is hidden."""
    if not overview.coverage:
        return Section("Coverage", "No node is known in this time.")
    names, rows = list(overview.coverage), {}
    each = math.ceil(len(names) / _MOST_ROWS)
    for some in (names[n : n + each] for n in range(0, len(names), each)):
        least = (min(shares) for shares in zip(*(overview.coverage[name] for name in some), strict=True))
        rows[some[0] if len(some) == 1 else f"{some[0]} to {some[-1]}"] = [round(100 * share) for share in least]
    plot = plots.heat_map("Samples that came, %", overview.columns, rows, 100, (plots.RED, "#fdb863", "#e3eef7"))
    silent = [name for name, line in overview.coverage.items() if not any(line)]
    note = f"Each row shows the worst of {each} nodes. " * (each > 1) + "For the reasons, run: jobspool coverage --gaps"
    points = [f"No sample came from {','.join(hostlist.fold(silent))}."] if silent else []
    return Section("Coverage", note, points, [plot])
