"""Parsing the values that Slurm prints. A placeholder such as `N/A` gives None. An invalid value raises ValueError."""

import functools
import math
import re
from datetime import datetime
from fractions import Fraction
from typing import NamedTuple

UNLIMITED = -1
_PLACEHOLDERS = frozenset(
    {"", "Unknown", "None", "NONE", "N/A", "(null)", "NOT_SET", "Partition_Limit", "INVALID", "NaN"}
    | {"None assigned", "None allocated"}
)
_SCALED = re.compile(r"([0-9]+(?:\.[0-9]+)?)([KMGTPE]?)([cn]?)\??")
_DURATION = re.compile(r"(?:([0-9]+)-)?(?:([0-9]+):)?([0-9]+):([0-9]+)(?:\.[0-9]+)?")
_UNIT_FACTORS = {"": 1} | {unit: 1024**power for power, unit in enumerate("KMGTPE", 1)}
#: What Slurm stores in a 32-bit field that is not set.
_NO_VAL = 0xFFFFFFFE
_cached = functools.lru_cache(maxsize=4096)


class _ScaledNumber(NamedTuple):
    """A number such as `1.5Gn`."""

    #: The number multiplied by its unit.
    value: Fraction
    #: `K`, `M`, `G` and so on, or empty.
    unit: str
    #: `c` for each CPU, `n` for each node, or empty.
    per: str


def text_or_none(text: str) -> str | None:
    """Return the text, or None if it is a placeholder."""
    return None if text in _PLACEHOLDERS else text


def _none_if_unset(value: int) -> int | None:
    """Return None for an impossibly large number. Slurm sometimes prints NO_VAL64, scaled or not, as a real value."""
    return value if value < 2**53 else None


def id_number(text: str) -> int:
    """Parse an id or an index. It cannot have a sign or a unit, or be a placeholder."""
    if len(text) > 15 or not text.isdigit():
        raise ValueError(f"invalid id {text[:40]!r}")
    return int(text)


def _parse_scaled(text: str, what: str) -> _ScaledNumber:
    match = _SCALED.fullmatch(text)
    if match is None:
        raise ValueError(f"invalid {what} {text!r}")
    number, unit, per = match.groups()
    whole, _, decimals = number.partition(".")
    scale = _UNIT_FACTORS[unit]
    return _ScaledNumber(Fraction(int(whole + decimals) * scale, 10 ** len(decimals)), unit, per)


def count(text: str) -> int | None:
    """Parse a count. `1K` is 1024, and a range such as `2-4` gives its minimum."""
    if text.isdigit():
        return _none_if_unset(int(text))
    if text in _PLACEHOLDERS:
        return None
    minimum, _, _ = text.partition("-")
    return _none_if_unset(round(_parse_scaled(minimum, "count").value))


def size_kb(text: str) -> int | None:
    """Parse a size into KiB, rounded up. A number without a unit is in bytes."""
    if text in _PLACEHOLDERS:
        return None
    size_bytes = int(text) if text.isdigit() else math.ceil(_parse_scaled(text, "size").value)
    return _none_if_unset((size_bytes + 1023) // 1024)


@_cached
def requested_memory_kb(text: str, cpus: int | None, nodes: int | None) -> int | None:
    """Parse a memory request into the job's total in KiB.

    A number without a unit is in MiB. Before Slurm 21.08, a final `c` or `n` meant "per CPU" or "per node".
    """
    if text in _PLACEHOLDERS:
        return None
    size = _parse_scaled(text, "size")
    memory_kb = size.value / 1024 if size.unit else size.value * 1024
    multiplier = {"c": cpus, "n": nodes}.get(size.per) or 1
    return _none_if_unset(math.ceil(memory_kb * multiplier))


@_cached
def seconds(text: str) -> int | None:
    """Parse `[[D-]HH:]MM:SS[.mmm]` into whole seconds."""
    if text in _PLACEHOLDERS:
        return None
    match = _DURATION.fullmatch(text)
    if match is None:
        raise ValueError(f"invalid duration {text!r}")
    days, hours, minutes, rest = (int(group or 0) for group in match.groups())
    total = ((days * 24 + hours) * 60 + minutes) * 60 + rest
    return total if total < 2**44 else None  # a larger one is NO_VAL64, printed as if it were microseconds


@_cached
def limit_minutes(text: str) -> int | None:
    """Parse a time limit, given in minutes or as a duration, into minutes."""
    if text in ("UNLIMITED", "INFINITE"):
        return UNLIMITED
    if text.isdigit():
        return _none_if_unset(int(text))
    duration = seconds(text)
    return None if duration is None else math.ceil(duration / 60)


def timestamp(text: str) -> int | None:
    """Parse seconds since the epoch, or Slurm's default time format, which is in this machine's time zone."""
    if text in _PLACEHOLDERS:
        return None
    stamp = int(text) if text.isdigit() else int(datetime.fromisoformat(text).timestamp())
    return stamp if 0 < stamp < _NO_VAL else None


@_cached
def exit_status(text: str) -> tuple[int | None, int | None]:
    """Return the exit code and the signal, from `7:0` or from the wait status that squeue 22.05 prints."""
    if text in _PLACEHOLDERS:
        return None, None
    if not re.fullmatch("[0-9]{1,10}(?::[0-9]{1,10})?", text):
        raise ValueError(f"invalid exit status {text!r}")
    code, colon, signal = text.partition(":")
    if colon:
        return int(code), int(signal) or None
    status = int(text)
    if status > 0xFFFF:
        return None, None
    exit_code, signal_number = status >> 8, status & 0x7F
    return exit_code, signal_number or None


def resource(text: str, name: str) -> str:
    """Return one value from a TRES list such as `cpu=2,mem=2000M`, or an empty string if it is not there."""
    for item in text.split(","):
        key, _, value = item.partition("=")
        if key == name:
            return value
    return ""


def gpu_count(resources: str) -> int | None:
    """Return the number of GPUs in a TRES list. Slurm lists the total, the number of each type, or both."""
    typed = (count(item.partition("=")[2]) or 0 for item in resources.split(",") if item.startswith("gres/gpu:"))
    return count(resource(resources, "gres/gpu")) or _none_if_unset(sum(typed)) or None
