"""Durations and sizes, as people write them in the config and on the command line."""

import re
from typing import Any, ClassVar, Self


class Quantity(float):
    """A number with an optional unit."""

    units: ClassVar[dict[str, float]] = {}
    usual: ClassVar[str] = ""
    expected: ClassVar[str] = ""

    @classmethod
    def parse(cls, value: object) -> Self:
        """Raises ValueError."""
        match = re.fullmatch(r"(-?[0-9]+(?:\.[0-9]+)?) ?([A-Za-z]*)", str(value).strip())
        if match and (unit := cls.units.get(match[2].lower())) and abs(float(match[1]) * unit) < 2**63:
            return cls(float(match[1]) * unit)
        raise ValueError(f"{value!r} is not {cls.expected}")

    def spelt(self) -> str:
        """In the largest of the usual units that it is a whole number of."""
        unit = next((u for u in self.usual if self and self % self.units[u.lower()] == 0), self.usual[-1])
        return f"{self / self.units[unit.lower()]:g}{unit}"


class Seconds(Quantity):
    units = {
        "": 1,
        "us": 1e-6,
        "ms": 1e-3,
        "s": 1,
        "m": 60,
        "min": 60,
        "h": 3600,
        "d": 86400,
        "w": 604800,
        "y": 365 * 86400,
    }
    usual = "dhms"
    expected = 'a duration, such as "30s", "10m", "2h" or "7d"'


class Bytes(Quantity):
    units = {"": 1, "b": 1} | {
        prefix + end: 1024**power for power, prefix in enumerate("kmgt", 1) for end in ("", "b", "ib")
    }
    usual = "TGMKB"
    expected = 'a size, such as "512K", "64M" or "2G"'


class Age(Seconds):
    """How long data is kept. `6M` must not pass for six minutes, nor `180` for seconds."""

    units = {unit: Seconds.units[unit] for unit in "hdwy"}
    usual = "dh"
    expected = 'an age in hours, days, weeks or years, such as "36h", "180d", "26w" or "2y"'


class Room(Bytes):
    """How much data is kept. `500` must not pass for bytes."""

    units = {unit: size for unit, size in Bytes.units.items() if unit}
    expected = 'a size with its unit, such as "500G" or "2T"'


def decode_quantity(kind: Any, value: object) -> Quantity:
    """msgspec's `dec_hook`."""
    assert issubclass(kind, Quantity)
    quantity: Quantity = kind.parse(value)
    return quantity
