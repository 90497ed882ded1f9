"""One job's report for a terminal."""

import sys
import textwrap
from collections.abc import Iterator, Sequence

from collector.cluster.faults import components
from collector.formatting import amount, clock, counted, percent, size
from collector.jobs.one_job import Job
from collector.jobs.series import Line, series_of
from collector.render import job_summary as summary
from collector.render.terminal import aligned
from spool.records.names import printable

_WIDTH = 100
_MOST_NODES, _MOST_EVENTS = 16, 12


def sparkline(line: Line, top: float) -> str:
    """A gap is a dot, and zero the lowest bar."""
    bars, gap = ("▁▂▃▄▅▆▇█", "·") if "utf" in (sys.stdout.encoding or "").lower() else ("_.-=+*%#", " ")
    return "".join(gap if value is None else bars[min(round(7 * value / (top or 1)), 7)] for value in line)


def _section(heading: str, lines: Sequence[str]) -> Iterator[str]:
    if lines:
        yield from ("", heading, *(f"  {line}" for line in lines))


def _bullets(texts: Sequence[str]) -> list[str]:
    return [line for text in texts for line in textwrap.wrap(f"- {printable(text)}", _WIDTH, subsequent_indent="  ")]


def _highest(line: Line) -> float:
    return max((value for value in line if value is not None), default=0)


def _over_time(job: Job) -> list[str]:
    row, series, lines = job.figures, series_of(job.appraisal, 60), []
    for name, measure, had, words in (
        ("CPU", "cores", row.cores, lambda top: f"{amount(top)} cores"),
        ("Memory", "memory_kb", row.requested_memory_kb, size),
        ("GPU", "gpus", row.gpus, lambda top: f"{amount(top)} GPUs"),
    ):
        if row.samples > 1 and (measure != "gpus" or row.busy_gpus is not None):
            top = max((had or 0) * job.appraisal.sampled_share, _highest(line := series.total(measure)))
            lines.append([name, sparkline(line, top), f"0 to {words(top)}"])
    return aligned(lines)


def _nodes(job: Job) -> list[str]:
    nodes, more = job.appraisal.per_node, []
    if len(nodes) < 2:
        return []
    if len(nodes) > _MOST_NODES:
        more = [f"These are the least and the most busy of {counted(len(nodes), 'node')}; --html and JSON have all."]
        nodes = sorted(nodes, key=lambda node: -1 if node.busy_cores is None else node.busy_cores)
        nodes = nodes[: _MOST_NODES // 2] + nodes[-_MOST_NODES // 2 :]
    lines = series_of(job.appraisal, 24).lines["cores"]
    top = max((job.figures.cores or 0) / len(lines), *map(_highest, lines.values()))
    rows = [[*summary.node_cells(node), sparkline(lines[node.node], top)] for node in nodes]
    return aligned([[*summary.NODE_HEADS, "CPU over time"], *rows], right=range(1, 7)) + more


def job_lines(job: Job) -> Iterator[str]:
    yield printable(summary.title(job.figures))
    yield from (f"  {line}" for line in aligned(summary.facts(job)))
    shares = [(e.what, percent(e.share), e.detail, f"({e.source})") for e in summary.efficiencies(job.figures)]
    yield from _section("Efficiency", aligned(shares, right={1}))
    yield from _section("Over time", _over_time(job))
    yield from _section("Nodes", _nodes(job))
    events = [(clock(event.time), event.event, event.detail or "") for event in job.events]
    if len(events) > _MOST_EVENTS:
        events[_MOST_EVENTS // 2 : -_MOST_EVENTS // 2] = [("...", f"{len(events) - _MOST_EVENTS} more", "")]
    yield from _section("Events", aligned(events))
    faults = [summary.fault_cells(part) for part in components(job.faults)[:_MOST_NODES]]
    yield from _section("Hardware errors while it ran", aligned([summary.FAULT_HEADS, *faults], {6}) if faults else [])
    yield from _section("Advice", _bullets([advice.text for advice in job.advice]))
    yield from _section("Missing", _bullets(job.missing))
