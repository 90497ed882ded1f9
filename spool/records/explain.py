"""msgspec's complaints, in words that name the value."""

import re
from typing import Any

import msgspec

_STEP = re.compile(r"\.(\w+)|\[(\d+)\]")
_TIME = "an RFC 3339 time with a zone"
_EXPECTED = (
    ("Expected `int` >= 0", "a whole number, not negative"),
    ("Expected `float` >= 0", "a number, not negative"),
    ("Expected `int` <", "a smaller number"),
    ("Expected `int", "a whole number"),
    ("Expected `float", "a number"),
    ("Expected `str` matching", _TIME),
    ("Expected `str", "text"),
    ("Expected `bool", "true or false"),
    ("Expected `array", "a list"),
    ("Expected `object", "an object"),
    ("Expected `datetime", _TIME),
    ("Invalid RFC3339", _TIME),
)


def shown(value: object) -> str:
    text = msgspec.json.encode(value).decode()
    return text if len(text) <= 60 else text[:57] + "..."


def explain_mismatch(error: msgspec.ValidationError, document: Any) -> str:
    """For instance: `jobs[0].processes[2].cpu_time is "n/a", expected a whole number`."""
    message, _, path = str(error).partition(" - at `$")
    path = path.removesuffix("`")
    place = path.removeprefix(".data.attributes").lstrip(".") or ("attributes" if path else "the record")
    if missing := re.fullmatch(r"Object missing required field `(\w+)`", message):
        return f"{place} has no {missing[1]}"
    expected = next((words for start, words in _EXPECTED if message.startswith(start)), None)
    if expected is None or "[...]" in path:
        return f"{place}: {message}"
    try:
        for name, index in _STEP.findall(path):
            document = document[name or int(index)]
    except (LookupError, TypeError):  # a key that is given twice hides the first value
        return f"{place}: {message}"
    return f"{place} is {shown(document)}, expected {expected}"
