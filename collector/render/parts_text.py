"""The report on a whole array, heterogeneous job or Condor cluster, for a terminal."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from collector.formatting import counted
from collector.jobs.parts import Kind, Parts
from collector.render import parts_summary
from collector.render.columns import Column
from collector.render.table import table_lines
from collector.render.terminal import PLAIN, Terminal
from spool.records.names import printable

_INDENT = "  "
_MAX_ENDINGS = 20
#: A heterogeneous job's components are always listed, and other parts if there are no more than this.
_MAX_LISTED_PARTS = 12
_FACT_COLUMNS = (Column("LABEL", compute=lambda fact: f"{fact[0]}:"), Column("TEXT", compute=lambda fact: fact[1]))


def parts_lines(parts: Parts, terminal: Terminal = PLAIN) -> Iterator[str]:
    """Yield the lines of the report. A section with nothing to say is left out."""
    inner = replace(terminal, width=terminal.width - len(_INDENT)) if terminal.width else terminal
    is_listed = parts.kind is Kind.HETEROGENEOUS or parts.count <= _MAX_LISTED_PARTS
    sections: dict[str, Iterable[str]] = {
        printable(parts_summary.title(parts)): inner.paragraph(printable(parts_summary.headline(parts))),
        "Outcomes": _ending_lines(parts, inner),
        "Rerun": _rerun_lines(parts, inner),
        parts_summary.spread_heading(parts): table_lines(
            parts_summary.spread_rows(parts), parts_summary.SPREAD_COLUMNS, inner
        ),
        "Details": table_lines(parts_summary.facts(parts, inner.zone), _FACT_COLUMNS, inner, show_header=False),
        f"{parts_summary.noun(parts).capitalize()}s": table_lines(
            parts.rows if is_listed else (), parts_summary.PART_COLUMNS, inner
        ),
        "Notes": _note_lines(parts, inner, is_listed),
    }
    for number, (heading, lines) in enumerate(sections.items()):
        if indented := [_INDENT + line for line in lines]:
            if number:
                yield ""
            yield from map(terminal.bold, terminal.paragraph(heading))
            yield from indented


def _ending_lines(parts: Parts, terminal: Terminal) -> Iterator[str]:
    endings = parts.endings()
    largest = sorted(endings, key=lambda ending: -len(ending.indexes))[:_MAX_ENDINGS]
    shown = [ending for ending in endings if any(ending is other for other in largest)]
    yield from table_lines(shown, parts_summary.ending_columns(parts), terminal)
    if len(shown) < len(endings):
        yield from terminal.paragraph(f"{counted(len(endings) - len(shown), 'rarer row')} omitted. --html shows all.")


def _rerun_lines(parts: Parts, terminal: Terminal) -> Iterator[str]:
    for rerun in parts_summary.reruns(parts):
        yield from terminal.paragraph(rerun.introduction)
        yield _INDENT + rerun.option  # never wrapped, so that it can be copied


def _note_lines(parts: Parts, terminal: Terminal, is_listed: bool) -> Iterator[str]:
    notes = parts_summary.notes(parts)
    if not is_listed:
        command = f"jobspool job {parts.parent_id} -o job,state,exit,elapsed,nodes"
        notes.append(f"To list every {parts_summary.noun(parts)}, run: {command}")
    for note in notes:
        yield from terminal.paragraph(printable(note), "- ")
