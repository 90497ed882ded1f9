"""The page of one job."""

import itertools

from collector.cluster.faults import components
from collector.formatting import clock, duration, percent
from collector.jobs.one_job import Job
from collector.jobs.series import Line, series_of
from collector.render import job_summary as summary
from collector.render.html import plots
from collector.render.html.page import Card, Page, Plot, Section, Table
from spool.records.times import rfc3339

_MOST_LINES = len(plots.COLOURS)
_GIB = 1 << 20
_SCALE = ("#f7fbff", plots.LIGHT, plots.BLUE, "#08306b")


def job_page(job: Job) -> Page:
    cards = [Card(e.what, percent(e.share), e.detail, e.source, e.share) for e in summary.efficiencies(job.figures)]
    page = Page(summary.title(job.figures), summary.facts(job), cards)
    for heading, points in (("Advice", [advice.text for advice in job.advice]), ("Missing", job.missing)):
        page.sections += [Section(heading, points=points)] if points else []
    if job.faults:
        faults = Table(summary.FAULT_HEADS, [summary.fault_cells(part) for part in components(job.faults)], 6)
        page.sections.append(Section("Hardware errors while it ran", tables=[faults]))
    page.sections += _use(job) if job.figures.samples else []
    if job.events:
        events = Table(("Time", "Event", "Detail"), [(clock(e.time), e.event, e.detail or "") for e in job.events], 3)
        page.sections.append(Section("Timeline", plots=[_timeline(job)], tables=[events]))
    return page


def _timeline(job: Job) -> Plot:
    """A row an attempt."""
    phases: dict[str, list[tuple[str, float, float]]] = {"waiting": [], "running": [], "suspended": []}
    for run in job.attempts:
        name = f"attempt {run.attempt or 1}"
        end = job.appraisal.end if run is job.appraisal.run and run.start else run.end or run.latest
        phases["waiting"].append((name, run.begin, run.start or run.end or job.appraisal.window.now))
        phases["running"] += [(name, run.start, end)] if run.start else []
        for a, b in itertools.pairwise(run.lifecycle.events if run.lifecycle else ()):
            phases["suspended"] += [(name, a.time.timestamp(), b.time.timestamp())] * ("SUSPENDED" in a.event)
    data = [
        {"type": "bar", "orientation": "h", "name": phase, "marker": {"color": colour}, "hoverinfo": "text+name"}
        | {"y": [name for name, _, _ in spans], "base": [rfc3339(start) for _, start, _ in spans]}
        | {"x": [1000 * (b - a) for _, a, b in spans], "hovertext": [duration(b - a) for _, a, b in spans]}
        for (phase, spans), colour in zip(phases.items(), (plots.LIGHT, plots.BLUE, plots.ORANGE), strict=True)
        if spans
    ]
    more = {"barmode": "overlay", "xaxis": {"type": "date"}, "yaxis": {"autorange": "reversed"}, "showlegend": True}
    return plots.figure("", data, min(90 + 30 * len(job.attempts), 400), **more)


def _scaled(line: Line, unit: int) -> Line:
    return [value and round(value / unit, 3) for value in line]


def _use(job: Job) -> list[Section]:
    row, nodes = job.figures, job.appraisal.per_node
    series = series_of(job.appraisal, 240 if len(nodes) <= 100 else 120)
    columns, whole, each = series.columns, [], []
    for title, measure, had, unit in (
        ("Busy cores", "cores", row.cores, 1),
        ("Memory, GiB", "memory_kb", row.requested_memory_kb, _GIB),
        ("Busy GPUs", "gpus", row.gpus, 1),
    ):
        if measure == "gpus" and row.busy_gpus is None:
            continue
        bound = {"allocated": [round(had * job.appraisal.sampled_share / unit, 3)] * columns.count} if had else {}
        whole.append(plots.lines(title, columns, {"used": _scaled(series.total(measure), unit)}, bound))
        lines = {name: _scaled(line, unit) for name, line in series.lines[measure].items()}
        if len(lines) > _MOST_LINES:
            top = max(value or 0 for line in lines.values() for value in line)
            each.append(plots.heat_map(title, columns, lines, top, _SCALE))
        else:
            each.append(plots.lines(title, columns, lines, {}))
    sections = [Section("Over time", "Grey is a time for which samples are missing.", plots=whole)]
    if len(nodes) > 1:
        table = Table(summary.NODE_HEADS, [summary.node_cells(node) for node in nodes])
        note = "Each node is taken to have had an equal share of the job's cores, memory and GPUs."
        sections.append(Section("Nodes", note, plots=each, tables=[table]))
    return sections
