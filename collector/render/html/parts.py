"""The HTML page of a whole array, heterogeneous job or Condor cluster."""

from datetime import UTC, tzinfo
from typing import NamedTuple

from collector.formatting import percent
from collector.jobs.parts import Parts
from collector.render import parts_summary
from collector.render.html import plots
from collector.render.html.job import owner_links
from collector.render.html.page import Card, Page, Plot, Section, Table

_MAX_LISTED_PARTS = 1000


class _Axis(NamedTuple):
    unit_name: str
    #: Values are divided by this for the plot.
    unit: float


#: The figures that get a histogram, each with its possible units from small to large.
_AXES = {
    "run_seconds": (_Axis("seconds", 1), _Axis("minutes", 60), _Axis("hours", 3600)),
    "peak_memory_kb": (_Axis("MiB", 1 << 10), _Axis("GiB", 1 << 20)),
    "cpu_efficiency": (_Axis("%", 0.01),),
    "gpu_efficiency": (_Axis("%", 0.01),),
}
_MAX_BARS = 40


def parts_page(parts: Parts, zone: tzinfo | None = UTC) -> Page:
    noun = parts_summary.noun(parts)
    cards = [
        Card(
            parts_summary.outcome_words(outcome).capitalize(),
            f"{count:,}",
            f"{percent(count / parts.count)} of {parts.count:,} {noun}s",
            share=count / parts.count,
        )
        for outcome, count in parts.outcome_counts().items()
    ]
    endings = Table.of(parts.endings(), parts_summary.ending_columns(parts), zone)
    sections = [Section("Outcomes", parts_summary.headline(parts), tables=[endings])]
    sections += [
        Section(rerun.heading, rerun.introduction, code=[rerun.option]) for rerun in parts_summary.reruns(parts)
    ]
    if spreads := parts_summary.spread_rows(parts):
        table = Table.of(spreads, parts_summary.SPREAD_COLUMNS, zone)
        histograms = [_histogram(row, noun) for row in spreads if row.figure.field in _AXES]
        sections.append(Section(parts_summary.spread_heading(parts), plots=histograms, tables=[table]))
    rows = parts.failures_first()
    note = "Failures come first."
    if len(rows) > _MAX_LISTED_PARTS:
        note += f" Only {_MAX_LISTED_PARTS:,} are listed. --format csv has all."
    table = Table.of(rows[:_MAX_LISTED_PARTS], parts_summary.PART_COLUMNS, zone)
    sections.append(Section(f"{noun.capitalize()}s", note, tables=[table]))
    sections.append(Section("Notes", points=parts_summary.notes(parts)))
    return Page(
        parts_summary.title(parts),
        parts_summary.facts(parts, zone),
        cards,
        zone,
        sections,
        links=list(owner_links(parts.first)),
    )


def _histogram(row: parts_summary.SpreadRow, noun: str) -> Plot:
    smallest, *larger = _AXES[row.figure.field]
    axis = next((axis for axis in reversed(larger) if row.spread.maximum >= 3 * axis.unit), smallest)
    trace = {
        "type": "histogram",
        "x": [round(value / axis.unit, 3) for value in row.spread.values],
        "nbinsx": _MAX_BARS,
        "marker": {"color": plots.BLUE},
    }
    title = f"{row.figure.label}, {axis.unit_name}"
    return plots.figure(
        title, [trace], bargap=0.05, xaxis={"rangemode": "tozero"}, yaxis={"title": {"text": f"{noun}s"}}
    )
