"""The names that jobspool gives to spool files. A name describes the content, so that readers can skip the file.

The form is `<first hour>[_<last hour>]-<types joined by +>-<32 hex digits>.jsonl`. The digits begin with the time of
writing, so names sort in the order of arrival. If no types are listed, the file may hold any type.
"""

import functools
import os
import re
import time
from collections.abc import Collection
from typing import NamedTuple

from spool.records.times import hour_text, parse_hour

SUFFIXES = (".jsonl", ".json", ".jsonl.zst")
#: The length of the unique ending of an uncompressed file's name. The text before it is the hint.
UNIQUE_ENDING_LENGTH = 32 + len(".jsonl")
_UNIQUE_ENDING = re.compile(r"[0-9a-f]{32}\.jsonl(?:\.zst)?")
_HINT = re.compile(r"([0-9]{10})(?:_([0-9]{10}))?-([a-z+]*)")
_CLAIMED = re.compile(r"claimed-[0-9a-f]{32}-(.*)", re.DOTALL)


class FileNameHint(NamedTuple):
    """What a file's name says about the hours and types of its records."""

    first_hour: int
    last_hour: int
    kinds: frozenset[str]

    def may_hold(self, kinds: Collection[str]) -> bool:
        """Return whether the file may hold one of these types. An empty collection means any type."""
        return not self.kinds or not kinds or not self.kinds.isdisjoint(kinds)


def _unique_id() -> str:
    return f"{time.time_ns():016x}{os.urandom(8).hex()}"


def hinted_name(hint: FileNameHint) -> str:
    """Return a new, unique file name that contains the hint."""
    hours = "_".join(hour_text(hour) for hour in sorted({hint.first_hour, hint.last_hour}))
    kinds = "+".join(sorted(hint.kinds))
    if not re.fullmatch(r"[a-z+]{1,120}", kinds):
        kinds = ""
    return f"{hours}-{kinds}-{_unique_id()}.jsonl"


def hint_of(name: str) -> FileNameHint | None:
    """Return the hint in a file name, or None if jobspool did not choose the name."""
    start, _, end = name.rpartition("-")
    return _parse_hint(start) if _UNIQUE_ENDING.fullmatch(end) else None


@functools.lru_cache(maxsize=1024)
def _parse_hint(text: str) -> FileNameHint | None:
    match = _HINT.fullmatch(text)
    if match is None:
        return None
    first_text, last_text, kinds_text = match[1], match[2] or match[1], match[3]
    try:
        first, last = parse_hour(first_text), parse_hour(last_text)
    except ValueError:
        return None
    if first > last or hour_text(first) != first_text or hour_text(last) != last_text:
        return None
    return FileNameHint(first, last, frozenset(filter(None, kinds_text.split("+"))))


def claimed_name(name: str) -> str:
    """Return a unique name to rename a file to before it is read, because its producer might reuse the old name."""
    return f"claimed-{_unique_id()}-{os.fsdecode(os.fsencode(name)[-200:])}"


def unclaimed_name(name: str) -> str | None:
    """Return the original name of a claimed file, or None if the file is not claimed."""
    match = _CLAIMED.fullmatch(name)
    return match[1] if match else None
