"""The JSON values in a stream of lines: one a line, pretty-printed, or both."""

import json
import re
from collections.abc import Callable, Iterable, Iterator

_decode = json.JSONDecoder().raw_decode
_FILLED = re.compile(r"\S")
_NEXT = re.compile(r"^\{", re.MULTILINE)


def documents(lines: Iterable[str], complain: Callable[[str], None], first: int = 1) -> Iterator[tuple[int, object]]:
    """Each with the number of its first line. A broken one costs only itself."""
    held: list[str] = []
    expects_value = False
    for line in lines:
        if line.lstrip().startswith("{") and not expects_value:
            yield from _values("".join(held), first, complain)
            first, held = first + len(held), []
        held.append(line)
        if filled := line.rstrip():
            expects_value = filled[-1] in "[,:"
    yield from _values("".join(held), first, complain)


def _values(text: str, line: int, complain: Callable[[str], None]) -> Iterator[tuple[int, object]]:
    counted = end = 0
    while found := _FILLED.search(text, end):
        line, counted = line + text.count("\n", counted, found.start()), found.start()
        try:
            value, end = _decode(text, counted)
        except (ValueError, RecursionError) as error:
            end = after.start() if (after := _NEXT.search(text, counted + 1)) else len(text)
            if not isinstance(error, json.JSONDecodeError):
                complain(f"line {line}: the JSON is nested too deep, or has a number that is too long")
            elif _FILLED.search(text, error.pos, end):
                at = line + text.count("\n", counted, error.pos)
                complain(f"line {at}: not valid JSON: {error.msg.removesuffix(' at')} at column {error.colno}")
            else:
                complain(f"line {line}: the JSON that starts here is cut short")
        else:
            yield line, value
