"""The columns of `usage`, and its notes on energy."""

from collections.abc import Sequence

from collector.formatting import amount, duration, percent
from collector.jobs.energy.scopes import APPORTIONED, ESTIMATED, MEASURED, scopes_sentence
from collector.render.columns import Column, Hide
from collector.usage.row import Figures

_ENERGY_PARTS = {
    MEASURED: "measured on unshared nodes",
    APPORTIONED: "apportioned from the meters of shared nodes",
    ESTIMATED: "estimated from configured watts",
}
_count = "{:,}".format

#: The order is that of the table. `usage -o` can show any other field.
FIGURES = (
    Column("JOBS", "jobs", _count),
    Column("USERS", "users", _count, rank=4),
    Column("CPU_H", "core_hours", amount),
    Column("GPU_H", "gpu_hours", amount, rank=1, hide=Hide.IF_EMPTY),
    Column("NODE_H", "node_hours", amount, rank=10, hide=Hide.IF_EMPTY),
    Column("BILLING_H", "billing_hours", amount, rank=12, hide=Hide.IF_EMPTY),
    Column("WASTED_CPU_H", "wasted_core_hours", amount, rank=13, hide=Hide.IF_EMPTY),
    Column("UNMEASURED_CPU_H", "unmeasured_core_hours", amount, rank=14, hide=Hide.IF_EMPTY),
    Column("CPU_EFF", "cpu_efficiency", percent, rank=6, hide=Hide.IF_UNKNOWN),
    Column("MEDIAN_WAIT", "median_wait_seconds", duration, rank=5, hide=Hide.IF_UNKNOWN),
    Column("P90_WAIT", "p90_wait_seconds", duration, rank=9, hide=Hide.IF_UNKNOWN),
    Column("UTIL", "utilisation", percent, rank=2, hide=Hide.IF_UNKNOWN),
    Column("DOWN", "down_share", percent, rank=8, hide=Hide.IF_UNKNOWN),
    Column("GPU_UTIL", "gpu_utilisation", percent, rank=11, hide=Hide.IF_UNKNOWN),
    Column("KWH", "energy_kwh", amount, rank=7, hide=Hide.IF_UNKNOWN),
    Column("KWH_COVERAGE", "energy_coverage", percent, rank=7, hide=Hide.IF_UNKNOWN),
    Column("CO2_KG", "co2_kg", amount, rank=15, hide=Hide.IF_UNKNOWN),
    Column("COST", "cost", "{:,.2f}".format, rank=3, hide=Hide.IF_UNKNOWN),
)


def key_columns(keys: Sequence[str]) -> list[Column]:
    return [Column(key.upper(), key, min_width=12) for key in keys]


def energy_notes(rows: Sequence[Figures]) -> list[str]:
    """Return how the energy of some rows was found, and what it leaves out."""
    parts = {label: sum(getattr(row, f"{label}_energy_kwh") or 0 for row in rows) for label in _ENERGY_PARTS}
    found = "; ".join(f"{amount(kwh)} kWh was {_ENERGY_PARTS[label]}" for label, kwh in parts.items() if kwh)
    notes = [f"{found}."] if found else []
    if scopes := {scope for row in rows for scope in row.energy_scopes}:
        notes.append(scopes_sentence(scopes))
    return notes
