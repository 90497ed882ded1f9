"""Our own names for spool files, which say what is inside so that a pass or a reader can skip them.

`<first hour>[_<last hour>]-<types joined by +>-<32 hex digits>.jsonl`. The digits begin with the time of
writing, so names sort in the order of arrival. No types means any.
"""

import functools
import os
import re
import time
from collections.abc import Collection
from typing import NamedTuple

from spool.records.times import hour_text, parse_hour

SUFFIXES = (".jsonl", ".json", ".jsonl.zst")
_UNIQUE = re.compile(r"[0-9a-f]{32}\.jsonl(?:\.zst)?")
_HINT = re.compile(r"([0-9]{10})(?:_([0-9]{10}))?-([a-z+]*)")
_CLAIMED = re.compile(r"claimed-[0-9a-f]{32}-(.*)", re.DOTALL)


class Hint(NamedTuple):
    first_hour: int
    last_hour: int
    kinds: frozenset[str]

    def may_hold(self, kinds: Collection[str]) -> bool:
        return not self.kinds or not kinds or not self.kinds.isdisjoint(kinds)


def _unique() -> str:
    return f"{time.time_ns():016x}{os.urandom(8).hex()}"


def hinted_name(hint: Hint) -> str:
    hours = "_".join(hour_text(hour) for hour in sorted({hint.first_hour, hint.last_hour}))
    kinds = "+".join(sorted(hint.kinds))
    return f"{hours}-{kinds if re.fullmatch(r'[a-z+]{1,120}', kinds) else ''}-{_unique()}.jsonl"


def hint_of(name: str) -> Hint | None:
    start, _, end = name.rpartition("-")
    return _parse(start) if _UNIQUE.fullmatch(end) else None


@functools.lru_cache(maxsize=1024)
def _parse(text: str) -> Hint | None:
    match = _HINT.fullmatch(text)
    if match is None:
        return None
    try:
        first, last = parse_hour(match[1]), parse_hour(match[2] or match[1])
    except ValueError:
        return None
    if first > last or (hour_text(first), hour_text(last)) != (match[1], match[2] or match[1]):
        return None
    return Hint(first, last, frozenset(filter(None, match[3].split("+"))))


def claimed_name(name: str) -> str:
    """A name that nobody else will write to, for a file whose producer might reuse its own."""
    return f"claimed-{_unique()}-{os.fsdecode(os.fsencode(name)[-200:])}"


def unclaimed_name(name: str) -> str | None:
    """What a claimed file was called, or None if it is not claimed."""
    match = _CLAIMED.fullmatch(name)
    return match[1] if match else None
