"""The HTML page of a node."""

import heapq
from collections.abc import Iterator
from datetime import tzinfo

from collector.formatting import clock, counted
from collector.nodes.load import load_line
from collector.nodes.one_node import NodeHistory
from collector.nodes.status import NodeState
from collector.nodes.timeline import EventKind, NodeEvent, events_of, job_text, reason_text
from collector.render import node_summary
from collector.render.html import plots
from collector.render.html.page import Page, Plot, Section, Table
from collector.render.html.plots import Bar, TimePlots
from collector.render.job_tables import JOBS_WITH_ACCOUNT
from collector.render.node_tables import NODE_EVENTS
from spool.records.times import moment

_MAX_BINS = 300
#: A browser gets slow with more bars or rows than this.
_MAX_JOBS = 5000
_KB_PER_GIB = 1 << 20
_GREEN = "#7fbc41"
_STATE_COLOURS = {
    NodeState.UP: _GREEN,
    NodeState.POWERED_DOWN: plots.LIGHT_BLUE,
    NodeState.MAINTENANCE: "#7570b3",
    NodeState.NOT_RESPONDING: "#f4a582",
    NodeState.DRAINING: "#fdb863",
    NodeState.DRAINED: plots.ORANGE,
    NodeState.DOWN: plots.RED,
    NodeState.UNKNOWN: plots.GREY,
}
_OUTCOME_COLOURS = {"succeeded": plots.BLUE, "running": plots.LIGHT_BLUE, "failed": plots.RED}
#: The row and the colour of the events that are drawn.
_EVENT_ROWS = {
    EventKind.HARDWARE_ERROR: ("Errors", plots.RED),
    EventKind.REBOOT: ("Reboots", plots.DARK_GREY),
    EventKind.SAMPLING_GAP: ("No samples", plots.DARK_GREY),
}


def node_page(history: NodeHistory, at: float | None, zone: tzinfo | None) -> Page:
    plotter = TimePlots(history.bins(_MAX_BINS), zone)
    events = events_of(history)
    bars = [*_state_bars(history), *_event_bars(events), *_job_bars(history)]
    timeline = [plotter.timeline("States, events and jobs", bars), *_load_plots(history, plotter)]
    sections = []
    if at is not None:
        points = [f"{label}: {text}" for label, text in node_summary.facts_at(history, at, zone)]
        sections.append(Section(f"At {clock(moment(at), zone)}", points=points))
    note = (
        "Point at a bar for its details. Green is up, and light grey is unknown. A job is blue if it succeeded or is "
        "running, red and crossed if it failed, and otherwise orange and striped. "
        "The load includes what ran outside jobs."
    )
    sections.append(Section("Timeline", note, plots=timeline))
    if of_node := [event for event in events if event.event not in (EventKind.JOB_START, EventKind.JOB_END)]:
        sections.append(Section("Events", tables=[Table.of(of_node, NODE_EVENTS, zone)]))
    if history.jobs:
        note = "The figures are those of the whole job, on all of its nodes."
        if len(history.jobs) > _MAX_JOBS:
            note += f" The page has the last {_MAX_JOBS:,} of {counted(len(history.jobs), 'job')}. JSON has all."
        sections.append(Section("Jobs", note, tables=[Table.of(history.jobs[-_MAX_JOBS:], JOBS_WITH_ACCOUNT, zone)]))
    return Page(node_summary.title(history), list(node_summary.facts(history, zone)), [], zone, sections)


def _state_bars(history: NodeHistory) -> Iterator[Bar]:
    for start, end, status in history.states:
        yield Bar("State", start, end, _STATE_COLOURS[status.state], f"{status.state}{reason_text(status)}")


def _event_bars(events: list[NodeEvent]) -> Iterator[Bar]:
    for event in events:
        if event.event in _EVENT_ROWS:
            row, colour = _EVENT_ROWS[event.event]
            start = event.time.timestamp()
            yield Bar(row, start, start + (event.seconds or 0), colour, event.detail)


def _job_bars(history: NodeHistory) -> Iterator[Bar]:
    """Yield a bar for each job. Jobs that did not run at the same time share a row."""
    rows_by_end: list[tuple[float, int]] = []
    for job in sorted(history.jobs[-_MAX_JOBS:], key=history.run_of):
        start, end = history.run_of(job)
        is_free = rows_by_end and rows_by_end[0][0] <= start
        row = heapq.heappop(rows_by_end)[1] if is_free else len(rows_by_end) + 1
        heapq.heappush(rows_by_end, (end, row))
        colour = _OUTCOME_COLOURS.get(job.outcome, plots.ORANGE)
        yield Bar(f"Jobs {row}", start, end, colour, f"{job_text(job)} {job.state or job.outcome}")


def _load_plots(history: NodeHistory, plotter: TimePlots) -> Iterator[Plot]:
    capacity, bins = history.capacity, plotter.bins
    for title, measures, limit, unit in (
        ("CPUs", {"busy": "busy_cpus", "load average": "load_average"}, capacity.cpus, 1),
        ("Memory, GiB", {"used": "memory_kb"}, capacity.memory_kb, _KB_PER_GIB),
        ("GPUs", {"busy": "busy_gpus"}, capacity.gpus, 1),
    ):
        lines = {}
        for name, measure in measures.items():
            line = load_line(history.load, measure, bins)
            if any(value is not None for value in line):
                lines[name] = [None if value is None else round(value / unit, 2) for value in line]
        if lines:
            yield plotter.lines(title, lines, {"capacity": [round(limit / unit, 2)] * bins.count} if limit else {})
