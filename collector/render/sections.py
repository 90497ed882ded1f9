"""Reports for a terminal, made of sections that each have a heading."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from operator import itemgetter

from collector.render.columns import Column
from collector.render.table import table_lines
from collector.render.terminal import Terminal
from spool.records.names import printable

INDENT = "  "
_FACT_COLUMNS = (Column("LABEL", compute=lambda fact: f"{fact[0]}:"), Column("TEXT", compute=itemgetter(1)))


def inside_section(terminal: Terminal) -> Terminal:
    """Return the terminal that a section's lines must fit."""
    return replace(terminal, width=terminal.width - len(INDENT)) if terminal.width else terminal


def section_lines(sections: Mapping[str, Iterable[str]], terminal: Terminal) -> Iterator[str]:
    """Yield each heading and its indented lines. A section without lines is left out."""
    separator: list[str] = []
    for heading, lines in sections.items():
        if indented := [INDENT + line for line in lines]:
            yield from (*separator, *map(terminal.bold, terminal.paragraph(printable(heading))), *indented)
            separator = [""]


def fact_lines(facts: Iterable[tuple[str, str]], terminal: Terminal) -> Iterator[str]:
    """Yield each label with its text."""
    return table_lines(facts, _FACT_COLUMNS, terminal, show_header=False)


def bullet_lines(texts: Iterable[str], terminal: Terminal) -> list[str]:
    return [line for text in texts for line in terminal.paragraph(printable(text), "- ")]
