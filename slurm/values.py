"""Slurm's ways of writing values. A placeholder gives None, and anything else unknown raises ValueError."""

import functools
import math
import re
from datetime import datetime
from fractions import Fraction

UNLIMITED = -1
_PLACEHOLDERS = frozenset(
    {"", "Unknown", "None", "NONE", "N/A", "(null)", "NOT_SET", "Partition_Limit", "INVALID", "NaN"}
    | {"None assigned", "None allocated"}
)
_SCALED = re.compile(r"([0-9]+(?:\.[0-9]+)?)([KMGTPE]?)([cn]?)\??")
_DURATION = re.compile(r"(?:([0-9]+)-)?(?:([0-9]+):)?([0-9]+):([0-9]+)(?:\.[0-9]+)?")
_cached = functools.lru_cache(maxsize=4096)


def word(text: str) -> str | None:
    return None if text in _PLACEHOLDERS else text


def _real(value: int) -> int | None:
    """Slurm sometimes prints its own mark for no value, which is near 2**64, as if it were one."""
    return value if value < 2**53 else None


def number(text: str) -> int:
    """An id or an index, which has no sign, unit or placeholder."""
    if len(text) > 15 or not text.isdigit():
        raise ValueError(f"{text[:40]!r} is no id")
    return int(text)


def _scaled(text: str, what: str) -> tuple[Fraction, str, str]:
    match = _SCALED.fullmatch(text)
    if match is None:
        raise ValueError(f"{text!r} is no {what}")
    whole, _, decimals = match[1].partition(".")
    scale = 1024 ** " KMGTPE".index(match[2] or " ")
    return Fraction(int(whole + decimals) * scale, 10 ** len(decimals)), match[2], match[3]


def count(text: str) -> int | None:
    """`1K` is 1024, and of a range such as `2-4` the least counts."""
    if text.isdigit():
        return _real(int(text))
    return None if text in _PLACEHOLDERS else _real(round(_scaled(text.partition("-")[0], "count")[0]))


def size_kb(text: str) -> int | None:
    """Rounded up. A bare number is bytes."""
    if text in _PLACEHOLDERS:
        return None
    size_bytes = int(text) if text.isdigit() else math.ceil(_scaled(text, "size")[0])
    return _real(-(-size_bytes // 1024))


@_cached
def requested_memory_kb(text: str, cpus: int | None, nodes: int | None) -> int | None:
    """The job's total. A bare number is MiB, and before 21.08 `c` and `n` meant for each CPU or node."""
    if text in _PLACEHOLDERS:
        return None
    value, unit, each = _scaled(text, "size")
    return _real(math.ceil(value * (Fraction(1, 1024) if unit else 1024) * ({"c": cpus, "n": nodes}.get(each) or 1)))


@_cached
def seconds(text: str) -> int | None:
    """`[[D-]HH:]MM:SS[.mmm]` in whole seconds."""
    if text in _PLACEHOLDERS:
        return None
    match = _DURATION.fullmatch(text)
    if match is None:
        raise ValueError(f"{text!r} is no duration")
    days, hours, minutes, rest = (int(group or 0) for group in match.groups())
    total = ((days * 24 + hours) * 60 + minutes) * 60 + rest
    return total if total < 2**44 else None  # the mark for no value, read as microseconds


@_cached
def limit_minutes(text: str) -> int | None:
    """From minutes, or from a duration."""
    if text in ("UNLIMITED", "INFINITE"):
        return UNLIMITED
    if text.isdigit():
        return _real(int(text))
    duration = seconds(text)
    return None if duration is None else math.ceil(duration / 60)


def instant(text: str) -> int | None:
    """From seconds since the epoch, or from Slurm's default format, which is in the machine's zone."""
    if text in _PLACEHOLDERS:
        return None
    stamp = int(text) if text.isdigit() else int(datetime.fromisoformat(text).timestamp())
    return stamp if 0 < stamp < 0xFFFFFFFE else None


@_cached
def exit_status(text: str) -> tuple[int | None, int | None]:
    """The exit code and the signal, from `7:0` or from the wait status that 22.05's squeue prints."""
    if text in _PLACEHOLDERS:
        return None, None
    if not re.fullmatch("[0-9]{1,10}(?::[0-9]{1,10})?", text):
        raise ValueError(f"{text!r} is no exit status")
    code, colon, signal = text.partition(":")
    if colon:
        return int(code), int(signal) or None
    status = int(text)
    return (None, None) if status > 0xFFFF else (status >> 8, status & 0x7F or None)


def resource(text: str, name: str) -> str:
    """One value of a list such as `cpu=2,mem=2000M`, or the empty string."""
    return f",{text}".partition(f",{name}=")[2].partition(",")[0]


def gpu_count(resources: str) -> int | None:
    """Slurm lists GPUs in all, by type, or in both ways."""
    typed = (count(item.partition("=")[2]) or 0 for item in resources.split(",") if item.startswith("gres/gpu:"))
    return count(resource(resources, "gres/gpu")) or _real(sum(typed)) or None
