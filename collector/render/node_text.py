"""One node's history for a terminal."""

import math
from collections.abc import Callable, Iterator
from operator import itemgetter

from collector.formatting import amount, clock, counted, size
from collector.jobs.series import TimeBins
from collector.nodes.load import load_line
from collector.nodes.one_node import NodeHistory
from collector.nodes.status import NodeState
from collector.nodes.timeline import EventKind, events_of
from collector.render import node_summary
from collector.render.columns import Column
from collector.render.node_tables import NODE_EVENTS
from collector.render.sections import fact_lines, inside_section, section_lines
from collector.render.sparkline import sparkline
from collector.render.table import table_lines
from collector.render.terminal import Terminal
from spool.records.times import moment

_GRAPH_WIDTH = 48
_MAX_JOB_EVENTS = 40
#: If a column of the graph has several states, it shows the last of these.
_STATE_MARKS = {
    NodeState.UP: "-",
    NodeState.POWERED_DOWN: "p",
    NodeState.UNKNOWN: "?",
    NodeState.MAINTENANCE: "m",
    NodeState.NOT_RESPONDING: "n",
    NodeState.DRAINING: "d",
    NodeState.DRAINED: "D",
    NodeState.DOWN: "X",
}

_GRAPH_COLUMNS = (
    Column("NAME", compute=itemgetter(0)),
    Column("GRAPH", compute=itemgetter(1), min_width=_GRAPH_WIDTH),
    Column("SCALE", compute=itemgetter(2), min_width=12),
)


def node_lines(history: NodeHistory, at: float | None, terminal: Terminal) -> Iterator[str]:
    inner, zone = inside_section(terminal), terminal.zone
    sections = {node_summary.title(history): fact_lines(node_summary.facts(history, zone), inner)}
    if at is not None:
        sections[f"At {clock(moment(at), zone)}"] = fact_lines(node_summary.facts_at(history, at, zone), inner)
    sections["Over time"] = table_lines(_graphs(history), _GRAPH_COLUMNS, inner, show_header=False)
    sections["Events"] = _event_lines(history, history.end if at is None else at, inner)
    return section_lines(sections, terminal)


def _graphs(history: NodeHistory) -> Iterator[tuple[str, str, str]]:
    """Yield the name, the graph and the scale of each measure that is known."""
    bins, capacity = history.bins(_GRAPH_WIDTH), history.capacity
    states = _states_by_bin(history, bins)
    legend = ", ".join(f"{mark} {state}" for state, mark in _STATE_MARKS.items() if state in states)
    yield "State", "".join(_STATE_MARKS[state] for state in states), legend

    job_counts = [0.0] * bins.count
    for job in history.jobs:
        for index, seconds in bins.overlaps(*history.run_of(job)):
            job_counts[index] += seconds / bins.width
    if any(job_counts):
        most_jobs = max(math.ceil(round(max(job_counts), 2)), 1)  # a count is the mean over its bin
        yield "Jobs", sparkline(job_counts, most_jobs), f"0 to {counted(most_jobs, 'job')}"

    measures: tuple[tuple[str, str, float | None, Callable[[float], str]], ...] = (
        ("CPU", "busy_cpus", capacity.cpus, lambda top: f"{amount(top)} CPUs"),
        ("Load", "load_average", capacity.cpus, amount),
        ("Memory", "memory_kb", capacity.memory_kb, size),
        ("GPU", "busy_gpus", capacity.gpus, lambda top: f"{amount(top)} GPUs"),
    )
    for name, measure, limit, top_text in measures:
        line = load_line(history.load, measure, bins)
        if known := [value for value in line if value is not None]:
            top = max(limit or 0, *known)
            yield name, sparkline(line, top), f"0 to {top_text(top)}"


def _states_by_bin(history: NodeHistory, bins: TimeBins) -> list[NodeState]:
    found: list[set[NodeState]] = [set() for _ in range(bins.count)]
    for start, end, status in history.states:
        for index, _ in bins.overlaps(start, end):
            found[index].add(status.state)
    return [max(states, key=list(_STATE_MARKS).index, default=NodeState.UNKNOWN) for states in found]


def _event_lines(history: NodeHistory, focus: float, terminal: Terminal) -> Iterator[str]:
    """Yield the events. Of many starts and ends of jobs, only those nearest to the time `focus` are shown."""
    events = events_of(history)
    of_jobs = [index for index, event in enumerate(events) if event.event in (EventKind.JOB_START, EventKind.JOB_END)]
    of_jobs.sort(key=lambda index: abs(events[index].time.timestamp() - focus))
    omitted = set(of_jobs[_MAX_JOB_EVENTS:])
    shown = (event for index, event in enumerate(events) if index not in omitted)
    yield from table_lines(shown, NODE_EVENTS, terminal, show_header=False)
    if omitted:
        yield from terminal.paragraph(f"{counted(len(omitted), 'job event')} omitted. --html, JSON and CSV show all.")
