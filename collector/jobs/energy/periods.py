"""When an attempt used its energy, and how much of it belongs to a range of time."""

import math
from collections.abc import Sequence

from msgspec import Struct

from collector.jobs.energy.scopes import APPORTIONED, ESTIMATED, MEASURED
from collector.jobs.stats import JobStats, ratio

#: A millionth of a kWh is 3.6 joules.
DIGITS = 6


class EnergyPeriod(Struct, array_like=True, gc=False):
    """A part of the run. Its energy counts as evenly spread."""

    start: float
    end: float
    measured_kwh: float = 0
    apportioned_kwh: float = 0
    estimated_kwh: float = 0
    #: The share of the period, and of the nodes, that the energy is for.
    coverage: float = 1


def set_energy(row: JobStats, periods: Sequence[EnergyPeriod], start: float = 0, end: float = math.inf) -> None:
    """Set a row's kWh, their label and their coverage to those of a range of time."""
    parts = dict.fromkeys((MEASURED, APPORTIONED, ESTIMATED), 0.0)
    all_seconds = covered_seconds = 0.0
    for period in periods:
        if (seconds := min(period.end, end) - max(period.start, start)) > 0:
            share = seconds / (period.end - period.start)
            parts[MEASURED] += share * period.measured_kwh
            parts[APPORTIONED] += share * period.apportioned_kwh
            parts[ESTIMATED] += share * period.estimated_kwh
            all_seconds += seconds
            covered_seconds += seconds * period.coverage
    row.energy_coverage = ratio(covered_seconds, all_seconds) or 0.0
    if not covered_seconds:
        row.energy_kwh = row.measured_energy_kwh = row.apportioned_energy_kwh = row.estimated_energy_kwh = None
        row.energy_source = row.energy_scope = None
        return
    rounded = [round(kwh, DIGITS) for kwh in parts.values()]
    row.measured_energy_kwh, row.apportioned_energy_kwh, row.estimated_energy_kwh = rounded
    row.energy_kwh = round(sum(rounded), DIGITS)
    row.energy_source = max(parts, key=parts.__getitem__) if any(parts.values()) else APPORTIONED


def clip_energy(row: JobStats, periods: Sequence[EnergyPeriod], start: float, end: float) -> None:
    """Reduce the energy and the carbon in a whole attempt's row to those of a range of time."""
    whole_kwh = row.energy_kwh
    if whole_kwh is None:
        return
    set_energy(row, periods, start, end)

    def scaled(amount: float | None) -> float | None:
        if amount is None or row.energy_kwh is None:
            return None
        return round(amount * row.energy_kwh / (whole_kwh or 1), DIGITS)

    row.facility_energy_kwh, row.co2_kg = scaled(row.facility_energy_kwh), scaled(row.co2_kg)
