"""Durations and sizes, as people write them in the config and on the command line."""

import re
from typing import Any, ClassVar, Self


class Quantity(float):
    """A number with an optional unit."""

    #: The factor of each unit, by its name in lower case. The empty name is a number without a unit.
    units: ClassVar[dict[str, float]] = {}
    #: The units that `to_text` may use, one letter each, from the largest to the smallest.
    display_units: ClassVar[str] = ""
    #: For error messages: what this kind of quantity is called, and how to write one.
    noun: ClassVar[str] = ""
    valid_forms: ClassVar[str] = ""

    @classmethod
    def parse(cls, value: object) -> Self:
        """Return the quantity that a text or a number stands for. Raises ValueError."""
        match = re.fullmatch(r"(-?[0-9]+(?:\.[0-9]+)?) ?([A-Za-z]*)", str(value).strip())
        if match and (factor := cls.units.get(match[2].lower())):
            amount = float(match[1]) * factor
            if abs(amount) < 2**63:
                return cls(amount)
        raise ValueError(f"Invalid {cls.noun} {value!r}. Use {cls.valid_forms}")

    def to_text(self) -> str:
        """Return the quantity in the largest unit that gives a whole number, or else in the smallest unit."""
        whole_units = (unit for unit in self.display_units if self and self % self.units[unit.lower()] == 0)
        unit = next(whole_units, self.display_units[-1])
        return f"{self / self.units[unit.lower()]:g}{unit}"


class Seconds(Quantity):
    """A duration."""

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
    display_units = "dhms"
    noun = "duration"
    valid_forms = 'a number and a unit, such as "30s", "10m", "2h" or "7d"'


class Bytes(Quantity):
    """A size. K, KB and KiB all mean 1024 bytes."""

    units = {"": 1, "b": 1} | {
        prefix + suffix: 1024**power for power, prefix in enumerate("kmgt", 1) for suffix in ("", "b", "ib")
    }
    display_units = "TGMKB"
    noun = "size"
    valid_forms = 'a number and a unit, such as "512K", "64M" or "2G"'


class Age(Seconds):
    """How long data is kept.

    Minutes, seconds and bare numbers are refused: a user who writes `6M` or `180` probably means months or days.
    A month is 31 days, so that nothing is deleted early.
    """

    units = {unit: Seconds.units[unit] for unit in "hdwy"} | {"mo": 31 * Seconds.units["d"]}
    display_units = "dh"
    noun = "age"
    valid_forms = 'hours, days, weeks, months or years, such as "36h", "180d", "26w", "6mo" or "2y"'


class StorageSize(Bytes):
    """How much data is kept. The unit is required, so that `500` is not read as 500 bytes."""

    units = {unit: size for unit, size in Bytes.units.items() if unit}
    valid_forms = 'a number and a unit, such as "500G" or "2T"'


def decode_quantity(kind: Any, value: object) -> Quantity:
    """Convert a value to the quantity type `kind`. This is a `dec_hook` for msgspec."""
    assert issubclass(kind, Quantity)
    quantity: Quantity = kind.parse(value)
    return quantity
