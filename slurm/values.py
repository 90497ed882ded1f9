"""Parsing the values that Slurm prints. A placeholder such as `N/A` gives None. An invalid value raises ValueError."""

import functools
import math
import re
from datetime import datetime
from fractions import Fraction
from typing import NamedTuple

from spool.records.times import DAY, HOUR

UNLIMITED = -1
_NULL = "(null)"
PLACEHOLDERS = frozenset(
    {"", "Unknown", "None", "NONE", "N/A", "n/a", _NULL, "NOT_SET", "Partition_Limit", "INVALID", "NaN"}
    | {"None assigned", "None allocated"}
)
_SCALED = re.compile(r"([0-9]+(?:\.[0-9]+)?)([KMGTPE]?)([cn]?)\??")
_DURATION = re.compile(r"(?:([0-9]+)-)?(?:([0-9]+):)?([0-9]+):([0-9]+)(?:\.[0-9]+)?")
_UNIT_FACTORS = {"": 1} | {unit: 1024**power for power, unit in enumerate("KMGTPE", 1)}
#: What Slurm stores in a 32-bit field that is not set.
_NO_VAL = 0xFFFFFFFE
#: Slurm's NO_VAL and INFINITE.
UNSET_NUMBERS = frozenset({_NO_VAL, _NO_VAL + 1})
_LAST_SIGNAL = 64
#: Slurm's error "Slurmd could not connect IO" (4021), read as a wait status. A job gets it if its output file cannot be
#: opened. It is far more common than the real-time signal with this number.
_IO_ERROR_AS_SIGNAL = 53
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
    return None if text in PLACEHOLDERS else text


def name_or_none(text: str) -> str | None:
    """Return the name of a job or step, or None if it has none. A user can give it a name such as `None`."""
    return None if text == _NULL else text or None


def is_signal(number: int) -> bool:
    """Return whether a number is a signal. Slurm also shows its own codes as signals, such as 125 for out of memory."""
    return 0 < number <= _LAST_SIGNAL and number != _IO_ERROR_AS_SIGNAL


def _none_if_unset(value: int) -> int | None:
    """Return None for an impossibly large number. Slurm sometimes prints NO_VAL64, scaled or not, as a real value."""
    return value if value < 2**53 else None


def _whole_number(digits: str) -> int | None:
    number = int(digits)
    return None if number in UNSET_NUMBERS else _none_if_unset(number)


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
        return _whole_number(text)
    if text in PLACEHOLDERS:
        return None
    minimum, _, _ = text.partition("-")
    return _none_if_unset(round(_parse_scaled(minimum, "count").value))


def size_kb(text: str) -> int | None:
    """Parse a size into KiB, rounded up. A number without a unit is in bytes."""
    if text in PLACEHOLDERS:
        return None
    size_bytes = int(text) if text.isdigit() else math.ceil(_parse_scaled(text, "size").value)
    return _none_if_unset((size_bytes + 1023) // 1024)


@_cached
def requested_memory_kb(text: str, cpus: int | None, nodes: int | None) -> int | None:
    """Parse a memory request into the job's total in KiB.

    A number without a unit is in MiB. Before Slurm 21.08, a final `c` or `n` meant "per CPU" or "per node".
    """
    if text in PLACEHOLDERS:
        return None
    size = _parse_scaled(text, "size")
    memory_kb = size.value / 1024 if size.unit else size.value * 1024
    multiplier = {"c": cpus, "n": nodes}.get(size.per) or 1
    return _none_if_unset(math.ceil(memory_kb * multiplier))


@_cached
def seconds(text: str) -> int | None:
    """Parse `[[D-]HH:]MM:SS[.mmm]` into whole seconds."""
    if text in PLACEHOLDERS:
        return None
    match = _DURATION.fullmatch(text)
    if match is None:
        raise ValueError(f"invalid duration {text!r}")
    days, hours, minutes, rest = (int(group or 0) for group in match.groups())
    total = ((days * 24 + hours) * 60 + minutes) * 60 + rest
    return total if total < 2**44 else None  # a larger one is NO_VAL64, printed as if it were microseconds


def duration_text(total_seconds: int) -> str:
    """Return a duration as Slurm prints it, `[D-]HH:MM:SS`. This is the inverse of `seconds`."""
    days, rest = divmod(total_seconds, DAY)
    clock = f"{rest // HOUR:02}:{rest % HOUR // 60:02}:{rest % 60:02}"
    return f"{days}-{clock}" if days else clock


@_cached
def limit_minutes(text: str) -> int | None:
    """Parse a time limit, given in minutes or as a duration, into minutes."""
    if text in ("UNLIMITED", "INFINITE"):
        return UNLIMITED
    if text.isdigit():
        return _whole_number(text)
    duration = seconds(text)
    return None if duration is None else math.ceil(duration / 60)


def timestamp(text: str) -> int | None:
    """Parse seconds since the epoch, or Slurm's default time format, which is in this machine's time zone.

    A local time in the repeated hour gives the earlier instant. `slurm.local_times` chooses between the two.
    """
    if text in PLACEHOLDERS:
        return None
    stamp = int(text) if text.isdigit() else int(datetime.fromisoformat(text).timestamp())
    return stamp if 0 < stamp < _NO_VAL else None


@_cached
def exit_status(text: str) -> tuple[int | None, int | None]:
    """Return the exit code and the signal, from `7:0` or from the wait status that squeue 22.05 prints.

    Both are unknown if the status is one of Slurm's own codes.
    """
    if text in PLACEHOLDERS:
        return None, None
    if not re.fullmatch("[0-9]{1,10}(?::[0-9]{1,10})?", text):
        raise ValueError(f"invalid exit status {text!r}")
    code, colon, signal = text.partition(":")
    if colon:
        exit_code, signal_number = int(code), int(signal)
    else:
        exit_code, signal_number = int(text) >> 8, int(text) & 0x7F
    if exit_code > 0xFF or (signal_number and not is_signal(signal_number)):
        return None, None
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
