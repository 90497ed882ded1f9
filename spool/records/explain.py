"""Turning msgspec's validation errors into messages that show the invalid value."""

import re
from typing import Any

import msgspec

_PATH_STEP = re.compile(r"\.(\w+)|\[(\d+)\]")
_TIME = "an RFC 3339 time with a zone"
#: The start of msgspec's message, which is all that it tells about an error, and our words for what was expected.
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


def short_json(value: object) -> str:
    """Return a value as JSON for a message, shortened to 60 characters."""
    text = msgspec.json.encode(value).decode()
    return text if len(text) <= 60 else text[:57] + "..."


def explain_mismatch(error: msgspec.ValidationError, document: Any) -> str:
    """Describe a validation error, as in `jobs[0].processes[2].cpu_time is "n/a", expected a whole number`."""
    message, _, path = str(error).partition(" - at `$")
    path = path.removesuffix("`")
    place = path.removeprefix(".data.attributes").lstrip(".") or ("attributes" if path else "the record")
    if missing := re.fullmatch(r"Object missing required field `(\w+)`", message):
        return f"{place} has no {missing[1]}"
    expected = next((words for start, words in _EXPECTED if message.startswith(start)), None)
    if expected is None or "[...]" in path:
        return f"{place}: {message}"
    try:
        for name, index in _PATH_STEP.findall(path):
            document = document[name or int(index)]
    except (LookupError, TypeError):  # a duplicate key hides the first value
        return f"{place}: {message}"
    return f"{place} is {short_json(document)}, expected {expected}"
