"""One job's report for a terminal."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from collector.formatting import amount, counted, percent, size
from collector.jobs.figures import SAMPLES
from collector.jobs.job import Job
from collector.jobs.series import PlotLine, series_of
from collector.render import job_energy, job_explanation, job_summary
from collector.render.columns import Column
from collector.render.job_tables import EVENTS, NODES_OF_JOB
from collector.render.sections import bullet_lines, fact_lines, inside_section, section_lines
from collector.render.sparkline import sparkline
from collector.render.table import table_lines
from collector.render.terminal import PLAIN, Terminal
from spool.records.hardware import Hardware
from spool.records.names import printable

_MAX_NODES = 16
_MAX_EVENTS = 12
_MAX_STEPS = 12
_MAX_COMPONENTS = 16
#: The number of bars in the graphs of the whole job, and in that of each node.
_JOB_GRAPH_WIDTH = 48
_NODE_GRAPH_WIDTH = 24

_EFFICIENCY_COLUMNS = (
    Column("RESOURCE", "resource"),
    Column("USED", "share", percent),
    Column("DETAIL", "detail"),
    Column("SOURCE", "source"),
)
_GRAPH_COLUMNS = (
    Column("RESOURCE", "resource"),
    Column("GRAPH", "bars", min_width=_JOB_GRAPH_WIDTH),
    Column("SCALE", "scale", min_width=12),
)


class _Graph(NamedTuple):
    resource: str
    bars: str
    scale: str


def job_lines(job: Job, terminal: Terminal = PLAIN) -> Iterator[str]:
    """Yield the lines of the report. A section with nothing to say is left out."""
    inner = inside_section(terminal)
    yield from map(terminal.bold, terminal.paragraph(printable(job_summary.title(job.stats))))
    sections: dict[str, Iterable[str]] = {
        **{heading: bullet_lines(texts, inner) for heading, texts in job_explanation.explanation_sections(job).items()},
        job_explanation.REQUEST_HEADING: _request_lines(job, inner),
        "Advice": bullet_lines(job_explanation.other_advice(job), inner),
        "Job": _fact_lines(job, inner),
        "Efficiency": table_lines(job_summary.efficiencies(job), _EFFICIENCY_COLUMNS, inner, show_header=False),
        "Use over time": table_lines(_graphs(job), _GRAPH_COLUMNS, inner, show_header=False),
        job_energy.HEADING: bullet_lines(job_energy.energy_lines(job), inner),
        "Nodes": _node_lines(job, inner),
        "Steps": _step_lines(job, inner),
        "Events": _event_lines(job, inner),
        **{heading: _fault_lines(faults, inner) for heading, faults in job_explanation.fault_sections(job).items()},
        "Missing data": bullet_lines(job.missing, inner),
    }
    yield from ("", *section_lines(sections, terminal))


def _fact_lines(job: Job, terminal: Terminal) -> Iterator[str]:
    outcome = job.stats.outcome
    for line in fact_lines(job_summary.facts(job, terminal.zone), terminal):
        yield terminal.coloured(line, outcome) if line.startswith("Outcome:") else line


def _request_lines(job: Job, terminal: Terminal) -> list[str]:
    lines = job.suggestion.lines if job.suggestion else []
    return lines + bullet_lines(job_explanation.request_reasons(job), terminal)


def _step_lines(job: Job, terminal: Terminal) -> Iterator[str]:
    """Of many steps, show the first ones that did not complete, and then the last ones."""
    steps = job.steps
    incomplete = [index for index, step in enumerate(steps) if step.state != "COMPLETED"][: _MAX_STEPS // 2]
    chosen = list(dict.fromkeys([*incomplete, *reversed(range(len(steps)))]))[:_MAX_STEPS]
    yield from table_lines([steps[index] for index in sorted(chosen)], job_explanation.STEPS, terminal)
    if len(chosen) < len(steps):
        yield from terminal.paragraph(f"{counted(len(steps) - len(chosen), 'step')} omitted. --html and JSON show all.")


def _fault_lines(faults: list[Hardware], terminal: Terminal) -> Iterator[str]:
    from collector.cluster.faults import components
    from collector.render.hardware_tables import COMPONENTS

    return table_lines(components(faults)[:_MAX_COMPONENTS], COMPONENTS, terminal)


def _highest(values: PlotLine) -> float:
    return max((value for value in values if value is not None), default=0)


def _graphs(job: Job) -> Iterator[_Graph]:
    stats = job.stats
    if stats.samples < 2:
        return
    series = series_of(job.calculator, _JOB_GRAPH_WIDTH)

    def draw(measure: str, allocated: float | None) -> tuple[str, float]:
        values = series.total(measure)
        top = max((allocated or 0) * job.calculator.sampled_share, _highest(values))
        return sparkline(values, top), top

    bars, top = draw("cores", stats.usable_cores)
    yield _Graph("CPU", bars, f"0 to {amount(top)} CPUs")
    bars, top = draw("memory_kb", stats.requested_memory_kb)
    yield _Graph("Memory", bars, f"0 to {size(top)}")
    if stats.gpu_source == SAMPLES:
        bars, top = draw("gpus", stats.allocated_gpus)
        yield _Graph("GPU", bars, f"0 to {amount(top)} GPUs")


def _node_lines(job: Job, terminal: Terminal) -> Iterator[str]:
    all_nodes = job.per_node
    if len(all_nodes) < 2 or not job.stats.samples:
        return
    shown = all_nodes
    if len(all_nodes) > _MAX_NODES:
        by_load = sorted(all_nodes, key=lambda node: -1 if node.busy_cores is None else node.busy_cores)
        shown = by_load[: _MAX_NODES // 2] + by_load[-_MAX_NODES // 2 :]
    loads = series_of(job.calculator, _NODE_GRAPH_WIDTH).lines["cores"]
    top = max((job.stats.cores or 0) / len(loads), *map(_highest, loads.values()))
    graph = Column("CPU_OVER_TIME", compute=lambda node: sparkline(loads[node.node], top), rank=4)
    yield from table_lines(shown, [*NODES_OF_JOB, graph], terminal)
    if len(shown) < len(all_nodes):
        total = counted(len(all_nodes), "node")
        yield from terminal.paragraph(f"These are the least and most busy of {total}. --html and JSON show all.")


def _event_lines(job: Job, terminal: Terminal) -> Iterator[str]:
    events = job.events
    omitted = len(events) - _MAX_EVENTS
    if omitted > 0:
        events = events[: _MAX_EVENTS // 2] + events[-_MAX_EVENTS // 2 :]
    yield from table_lines(events, EVENTS, terminal, show_header=False)
    if omitted > 0:
        yield from terminal.paragraph(f"{counted(omitted, 'event')} in the middle omitted. --html and JSON show all.")
