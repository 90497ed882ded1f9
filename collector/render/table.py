"""Tables as lines of text that fit the terminal."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from collector.render.columns import Column, informative
from collector.render.terminal import Terminal, display_width, encodable, truncate, wrap

_GAP = "  "
#: The layout is chosen from this many rows. Later rows are printed as they come.
_SAMPLE_ROWS_IN_A_PIPE = 1000
_SAMPLE_ROWS_ON_A_TERMINAL = 50_000
#: In a pipe, a wider cell does not widen its column, or every row would be padded for one long text.
_MAX_COLUMN_WIDTH = 200
#: If the columns that cannot be dropped do not fit, their text is made as narrow as this.
_NARROWEST_TEXT = 8


@dataclass(eq=False)
class _Layout:
    """One column, and the room that it needs and gets."""

    column: Column
    is_number: bool
    #: Only text is cut, or continued on further lines. Numbers and times stay whole.
    is_text: bool
    #: The width that it gets if there is room.
    preferred_width: int
    #: It is never made narrower than this.
    fixed_width: int
    width: int

    def shrunk_to(self, width: int) -> int:
        return min(self.preferred_width, max(width, self.fixed_width))


def table_lines(
    rows: Iterable[object],
    columns: Sequence[Column],
    terminal: Terminal,
    *,
    show_header: bool = True,
    on_dropped: Callable[[list[Column]], None] = lambda dropped: None,
) -> Iterator[str]:
    """Yield the lines of a table. With no rows there are none."""
    rows = iter(rows)
    sample_size = _SAMPLE_ROWS_ON_A_TERMINAL if terminal.width else _SAMPLE_ROWS_IN_A_PIPE
    sample = list(itertools.islice(rows, sample_size))
    if not sample:
        return
    if len(sample) < sample_size:  # otherwise a later row could make any column informative
        columns = informative(columns, sample)
    layouts = [_measure(column, sample, terminal, show_header) for column in columns]
    shown = _fit(layouts, terminal.width) if terminal.width else layouts
    if show_header:
        yield terminal.bold(_GAP.join(_padded(layout.column.header, layout) for layout in shown).rstrip())
    for row in itertools.chain(sample, rows):
        yield from _row_lines(row, shown, terminal)
    if len(shown) < len(layouts):
        on_dropped([layout.column for layout in layouts if layout not in shown])


def _measure(column: Column, rows: Sequence[object], terminal: Terminal, show_header: bool) -> _Layout:
    values = [column.value(row) for row in rows]
    types = set(map(type, values))
    is_number = column.holds_numbers(rows)
    is_text = not is_number and not types.isdisjoint({str, list, dict})
    header_width = display_width(column.header) if show_header else 0
    widths = {header_width, *(display_width(encodable(column.text(value, terminal.zone))) for value in values)}
    if terminal.width is None:
        widths = {width for width in widths if width <= _MAX_COLUMN_WIDTH}
    preferred = max(widths, default=0)
    fixed_width = header_width if is_text else preferred
    return _Layout(column, is_number, is_text, preferred, fixed_width, width=preferred)


def _fit(layouts: list[_Layout], line_width: int) -> list[_Layout]:
    """Return the most important columns that fit in a line, and set their widths."""
    for layout in layouts:
        layout.width = layout.shrunk_to(layout.column.min_width)

    def spare_width(chosen: list[_Layout]) -> int:
        return line_width - sum(layout.width for layout in chosen) - len(_GAP) * (len(chosen) - 1)

    kept: list[_Layout] = []
    for layout in sorted(layouts, key=lambda layout: layout.column.rank):
        if layout.column.rank == 0 or spare_width([*kept, layout]) >= 0:
            kept.append(layout)
    while spare_width(kept) < 0:
        shrinkable = [layout for layout in kept if layout.width > layout.shrunk_to(_NARROWEST_TEXT)]
        if not shrinkable:  # the table cannot fit, so at least keep each value whole
            for layout in kept:
                layout.width = layout.preferred_width
            break
        max(shrinkable, key=lambda layout: layout.width).width -= 1
    while spare_width(kept) > 0:
        cramped = [layout for layout in kept if layout.width < layout.preferred_width]
        if not cramped:
            break
        min(cramped, key=lambda layout: layout.width).width += 1
    return [layout for layout in layouts if layout in kept]


def _row_lines(row: object, layouts: list[_Layout], terminal: Terminal) -> Iterator[str]:
    cells = [_cell_lines(row, layout, terminal) for layout in layouts]
    for parts in itertools.zip_longest(*cells, fillvalue=""):
        texts = []
        for part, layout in zip(parts, layouts, strict=True):
            text = _padded(part, layout)
            texts.append(terminal.coloured(text, part) if layout.column.is_state else text)
        yield _GAP.join(texts).rstrip()


def _cell_lines(row: object, layout: _Layout, terminal: Terminal) -> list[str]:
    column = layout.column
    text = encodable(column.text(column.value(row), terminal.zone))
    if terminal.width is None or not layout.is_text:
        return [text]
    return [truncate(text, layout.width)] if column.truncate else wrap(text, layout.width)


def _padded(text: str, layout: _Layout) -> str:
    padding = " " * (layout.width - display_width(text))
    return padding + text if layout.is_number else text + padding
