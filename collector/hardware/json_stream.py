"""Parsing a stream of JSON values. A value may be on one line or pretty-printed, and the two forms may be mixed."""

import json
import re
from collections.abc import Callable, Iterable, Iterator

#: Called with a line number and the description of an error in that line.
LineErrorHandler = Callable[[int, str], None]

_decode = json.JSONDecoder().raw_decode
_NOT_SPACE = re.compile(r"\S")
_OBJECT_AT_LINE_START = re.compile(r"^\{", re.MULTILINE)


def json_values(lines: Iterable[str], on_error: LineErrorHandler, first_line: int = 1) -> Iterator[tuple[int, object]]:
    """Yield each value with the number of its first line. An invalid value is reported and skipped."""
    buffered: list[str] = []
    expects_value = False
    for line in lines:
        starts_next_object = line.lstrip().startswith("{") and not expects_value
        if starts_next_object:
            yield from _parse_values("".join(buffered), first_line, on_error)
            first_line += len(buffered)
            buffered = []
        buffered.append(line)
        if stripped := line.rstrip():
            expects_value = stripped[-1] in "[,:"
    yield from _parse_values("".join(buffered), first_line, on_error)


def _parse_values(text: str, line_number: int, on_error: LineErrorHandler) -> Iterator[tuple[int, object]]:
    """Yield the values in `text`. After an error, continue at the next line that starts with `{`."""
    start = end = 0
    while found := _NOT_SPACE.search(text, end):
        line_number += text.count("\n", start, found.start())
        start = found.start()
        try:
            value, end = _decode(text, start)
        except (ValueError, RecursionError) as error:
            next_object = _OBJECT_AT_LINE_START.search(text, start + 1)
            end = next_object.start() if next_object else len(text)
            if not isinstance(error, json.JSONDecodeError):
                on_error(line_number, "invalid JSON: it is nested too deeply, or has a number with too many digits")
            elif _NOT_SPACE.search(text, error.pos, end):
                error_line = line_number + text.count("\n", start, error.pos)
                on_error(error_line, f"invalid JSON: {error.msg.removesuffix(' at')} at column {error.colno}")
            else:
                on_error(line_number, "invalid JSON: the value that starts in this line is truncated")
        else:
            yield line_number, value
