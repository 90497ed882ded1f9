"""The HTML page of one job."""

import itertools
from collections.abc import Iterator
from datetime import UTC, tzinfo
from typing import NamedTuple

from collector.cluster.faults import components
from collector.formatting import duration, percent
from collector.jobs.figures import SAMPLES
from collector.jobs.job import Job
from collector.jobs.series import PlotLine, series_of
from collector.jobs.stats import JobStats
from collector.lifecycle.job_ids import parent_of
from collector.render import job_energy, job_explanation, job_summary
from collector.render.hardware_tables import COMPONENTS
from collector.render.html import links, plots
from collector.render.html.links import Link
from collector.render.html.page import Card, Page, Plot, Section, Table
from collector.render.job_tables import EVENTS, NODES_OF_JOB, folded_nodes

_KB_PER_GIB = 1 << 20
_MAX_NODE_LINKS, _MAX_ATTEMPT_LINKS = 4, 5
_HEAT_COLOURS = ("#f7fbff", plots.LIGHT_BLUE, plots.BLUE, "#08306b")
_PHASE_COLOURS = {"waiting": plots.LIGHT_BLUE, "running": plots.BLUE, "suspended": plots.ORANGE}


class _Phase(NamedTuple):
    name: str
    attempt: str
    start: float
    end: float


class _Resource(NamedTuple):
    title: str
    measure: str
    allocated: float | None
    #: Values are divided by this for the plot.
    unit: int = 1


def job_page(job: Job, zone: tzinfo | None = UTC) -> Page:
    cards = [
        Card(efficiency.resource, percent(efficiency.share), efficiency.detail, efficiency.source, efficiency.share)
        for efficiency in job_summary.efficiencies(job)
    ]
    opening = [Section(title, points=texts) for title, texts in job_explanation.explanation_sections(job).items()]
    if job.suggestion:
        reasons = job_explanation.request_reasons(job)
        opening.append(Section(job_explanation.REQUEST_HEADING, points=reasons, code=job.suggestion.lines))
    if advice := job_explanation.other_advice(job):
        opening.append(Section("Advice", points=advice))
    sections = []
    if job.missing:
        sections.append(Section("Missing data", points=job.missing))
    for heading, faults in job_explanation.fault_sections(job).items():
        sections.append(Section(heading, tables=[Table.of(components(faults), COMPONENTS, zone)]))
    if job.stats.samples:
        sections += _usage_sections(job, zone)
    if energy := job_energy.energy_lines(job):
        sections.append(Section(job_energy.HEADING, points=energy))
    if job.steps:
        sections.append(Section("Steps", tables=[Table.of(job.steps, job_explanation.STEPS, zone)]))
    if job.events:
        sections.append(Section("Timeline", plots=[_timeline(job, zone)], tables=[Table.of(job.events, EVENTS, zone)]))
    return Page(
        job_summary.title(job.stats), job_summary.facts(job, zone), cards, zone, sections, opening, list(_links(job))
    )


def _links(job: Job) -> Iterator[tuple[str, Link]]:
    stats = job.stats
    for node in stats.nodes[:_MAX_NODE_LINKS]:
        yield f"Node {node}", links.node_link_of(stats, node)
    if len(stats.nodes) > _MAX_NODE_LINKS and (link := links.nodes_link(stats.cluster, folded_nodes(stats.nodes))):
        yield "All of its nodes", link
    if (parent_id := parent_of(stats.full_id)) != stats.full_id:
        yield f"All parts of job {parent_id}", links.link_within(stats, parent_id)
    for other in job.attempts[-_MAX_ATTEMPT_LINKS:]:
        if other is not job.calculator.run and other.attempt:
            yield f"Attempt {other.attempt}", links.link_within(stats, stats.full_id, other.attempt)
    for other_id in job.suggestion.based_on[1:2] if job.suggestion else ():
        yield f"Compare with job {other_id}", links.comparison_link(stats, other_id)
    yield from owner_links(stats)


def owner_links(stats: JobStats) -> Iterator[tuple[str, Link]]:
    if link := links.user_link(stats):
        yield f"Jobs of {stats.user}", link
    if link := links.account_link(stats):
        yield f"Usage of {stats.account}", link


def _phases(job: Job) -> Iterator[_Phase]:
    for attempt in job.attempts:
        name = f"attempt {attempt.attempt or 1}"
        yield _Phase("waiting", name, attempt.begin, attempt.start or attempt.end or job.calculator.span.window.now)
        if attempt.start:
            end = job.calculator.span.end if attempt is job.calculator.run else attempt.end or attempt.latest
            yield _Phase("running", name, attempt.start, end)
        events = attempt.lifecycle.events if attempt.lifecycle else []
        for event, next_event in itertools.pairwise(events):
            if "SUSPENDED" in event.event:
                yield _Phase("suspended", name, event.time.timestamp(), next_event.time.timestamp())


def _timeline(job: Job, zone: tzinfo | None) -> Plot:
    """Draw a row of bars for each attempt."""
    all_phases = list(_phases(job))
    traces = []
    for name, colour in _PHASE_COLOURS.items():
        if phases := [phase for phase in all_phases if phase.name == name]:
            traces.append(
                {
                    "type": "bar",
                    "orientation": "h",
                    "name": name,
                    "marker": {"color": colour},
                    "y": [phase.attempt for phase in phases],
                    "base": [plots.plot_time(phase.start, zone) for phase in phases],
                    "x": [1000 * (phase.end - phase.start) for phase in phases],
                    "hovertext": [duration(phase.end - phase.start) for phase in phases],
                    "hoverinfo": "text+name",
                }
            )
    height = min(90 + 30 * len(job.attempts), 400)
    return plots.figure(
        "", traces, height, barmode="overlay", xaxis={"type": "date"}, yaxis={"autorange": "reversed"}, showlegend=True
    )


def _scaled(values: PlotLine, unit: int) -> PlotLine:
    return [None if value is None else round(value / unit, 3) for value in values]


def _usage_sections(job: Job, zone: tzinfo | None) -> list[Section]:
    stats = job.stats
    nodes = job.per_node
    series = series_of(job.calculator, 240 if len(nodes) <= 100 else 120)
    plotter = plots.TimePlots(series.bins, zone)
    resources = [
        _Resource("Busy CPUs", "cores", stats.cores),
        _Resource("Memory, GiB", "memory_kb", stats.requested_memory_kb, _KB_PER_GIB),
    ]
    if stats.gpu_source == SAMPLES:
        resources.append(_Resource("Busy GPUs", "gpus", stats.allocated_gpus))
    job_plots, node_plots = [], []
    for title, measure, allocated, unit in resources:
        limits = {}
        if allocated:
            limits["allocated"] = [round(allocated * job.calculator.sampled_share / unit, 3)] * series.bins.count
        job_plots.append(plotter.lines(title, {"used": _scaled(series.total(measure), unit)}, limits))
        by_node = {node: _scaled(values, unit) for node, values in series.lines[measure].items()}
        if len(by_node) > len(plots.COLOURS):
            top = max(value or 0 for values in by_node.values() for value in values)
            node_plots.append(plotter.heat_map(title, by_node, top, _HEAT_COLOURS))
        else:
            node_plots.append(plotter.lines(title, by_node, {}))
    sections = [Section("Use over time", "Grey marks the times that were not measured.", plots=job_plots)]
    if len(nodes) > 1:
        note = "Each node is assumed to have an equal share of the job's CPUs, memory and GPUs."
        table = Table.of(
            nodes,
            NODES_OF_JOB,
            zone,
            lambda row, field: links.node_link_of(stats, row.node) if field == "node" else None,
        )
        sections.append(Section("Nodes", note, plots=node_plots, tables=[table]))
    return sections
