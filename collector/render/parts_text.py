"""The report on a whole array, heterogeneous job or Condor cluster, for a terminal."""

from collections.abc import Iterable, Iterator

from collector.formatting import counted
from collector.jobs.parts import Kind, Parts
from collector.render import parts_summary
from collector.render.sections import INDENT, bullet_lines, fact_lines, inside_section, section_lines
from collector.render.table import table_lines
from collector.render.terminal import PLAIN, Terminal
from spool.records.names import printable

_MAX_ENDINGS = 20
#: A heterogeneous job's components are always listed, and other parts if there are no more than this.
_MAX_LISTED_PARTS = 12


def parts_lines(parts: Parts, terminal: Terminal = PLAIN) -> Iterator[str]:
    """Yield the lines of the report. A section with nothing to say is left out."""
    inner = inside_section(terminal)
    is_listed = parts.kind is Kind.HETEROGENEOUS or parts.count <= _MAX_LISTED_PARTS
    sections: dict[str, Iterable[str]] = {
        parts_summary.title(parts): inner.paragraph(printable(parts_summary.headline(parts))),
        "Outcomes": _ending_lines(parts, inner),
        "Rerun": _rerun_lines(parts, inner),
        parts_summary.spread_heading(parts): table_lines(
            parts_summary.spread_rows(parts), parts_summary.SPREAD_COLUMNS, inner
        ),
        "Details": fact_lines(parts_summary.facts(parts, inner.zone), inner),
        f"{parts_summary.noun(parts).capitalize()}s": table_lines(
            parts.rows if is_listed else (), parts_summary.PART_COLUMNS, inner
        ),
        "Notes": _note_lines(parts, inner, is_listed),
    }
    return section_lines(sections, terminal)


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
        yield INDENT + rerun.option  # never wrapped, so that it can be copied


def _note_lines(parts: Parts, terminal: Terminal, is_listed: bool) -> list[str]:
    notes = parts_summary.notes(parts)
    if not is_listed:
        command = f"jobspool job {parts.parent_id} -o job,state,exit,elapsed,nodes"
        notes.append(f"To list every {parts_summary.noun(parts)}, run: {command}")
    return bullet_lines(notes, terminal)
