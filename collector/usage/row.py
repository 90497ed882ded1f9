"""The figures of one row of `usage`. This module does no I/O."""

import math
import statistics
from typing import Any

import msgspec
from msgspec import Struct

from collector.config.reporting import Prices
from collector.jobs.cluster_history import Capacity
from collector.jobs.stats import ratio
from collector.jobs.sums import Sum
from collector.jobs.totals import total_of

#: The figure that each price is for.
_PRICED = {
    "core_hour": "core_hours",
    "gpu_hour": "gpu_hours",
    "node_hour": "node_hours",
    "billing_hour": "billing_hours",
    "kwh": "facility_energy_kwh",
}
#: Energy gets a cost only if it is known for this share of the core-hours.
_ENOUGH_COVERAGE = 0.95


class Figures(Struct, array_like=True, gc=False):
    """None is unknown. Shares go from 0 to 1."""

    jobs: int = 0
    core_hours: float | None = 0
    gpu_hours: float = 0
    node_hours: float | None = None
    billing_hours: float | None = None
    users: int = 0
    started_jobs: int = 0
    used_core_hours: float = 0
    wasted_core_hours: float = 0
    unmeasured_core_hours: float = 0
    cpu_efficiency: float | None = None
    used_gpu_hours: float = 0
    wasted_gpu_hours: float = 0
    unmeasured_gpu_hours: float = 0
    gpu_efficiency: float | None = None
    median_wait_seconds: float | None = None
    p90_wait_seconds: float | None = None
    capacity_core_hours: float | None = None
    down_core_hours: float | None = None
    utilisation: float | None = None
    down_share: float | None = None
    capacity_gpu_hours: float | None = None
    down_gpu_hours: float | None = None
    gpu_utilisation: float | None = None
    energy_kwh: float | None = None
    measured_energy_kwh: float | None = None
    apportioned_energy_kwh: float | None = None
    estimated_energy_kwh: float | None = None
    #: The share of the core-hours that the energy is of.
    energy_coverage: float | None = None
    #: What the jobs' energy includes. One row can add up several kinds.
    energy_scopes: list[str] = []
    facility_energy_kwh: float | None = None
    co2_kg: float | None = None
    cost: float | None = None


def figures_of(added: Sum, capacity: Capacity | None, prices: Prices) -> Figures:
    """`capacity` is in hours."""
    total = msgspec.structs.asdict(total_of(None, added))
    del total["group"]
    amounts: dict[str, Any] = {name: round(amount, 4) for name, amount in added.amounts.items()}
    row = Figures(**(amounts | total))
    row.users, row.started_jobs = len(added.users - {None}), added.started_jobs
    if not added.users:  # nothing ran, so these are known to be zero
        row.node_hours = row.billing_hours = 0
    elif "core_hours" not in added.amounts:  # their records do not say what the jobs held
        row.core_hours = None
    if waits := sorted(added.waits):
        row.median_wait_seconds = round(statistics.median(waits), 3)
        row.p90_wait_seconds = round(waits[math.ceil(0.9 * len(waits)) - 1], 3)
    if row.energy_kwh is not None:
        row.energy_coverage = ratio(min(added.core_hours_with_energy, row.core_hours or 0), row.core_hours)
        row.energy_scopes = sorted(filter(None, added.energy_scopes))
    if capacity:
        _add_utilisation(row, capacity)
    row.cost = _cost(row, prices) if added.users or prices == Prices(prices.currency) else 0
    return row


def _add_utilisation(row: Figures, capacity: Capacity) -> None:
    hours = (None if amount is None else round(amount, 4) for amount in capacity)
    row.capacity_core_hours, row.capacity_gpu_hours, row.down_core_hours, row.down_gpu_hours = hours
    row.utilisation, row.gpu_utilisation = ratio(row.core_hours, capacity.cores), ratio(row.gpu_hours, capacity.gpus)
    row.down_share = ratio(capacity.down_cores, capacity.cores)


def _cost(row: Figures, prices: Prices) -> float | None:
    """Return None if there are no prices, or if something that has a price is unknown."""
    priced = [
        (price, getattr(row, name)) for key, name in _PRICED.items() if (price := getattr(prices, key)) is not None
    ]
    if prices.kwh and (row.energy_coverage or 0) < _ENOUGH_COVERAGE:
        return None
    if not priced or any(price and amount is None for price, amount in priced):
        return None
    return round(float(sum(price * (amount or 0) for price, amount in priced)), 2)
