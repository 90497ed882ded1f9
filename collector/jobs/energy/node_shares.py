"""Sharing out a node's power among its jobs.

The shares depend only on the node's summary and on each job's own allocation. So a job's share is the same whichever
other jobs are computed with it, and all shares together never exceed the node's power.
"""

from collections.abc import Iterable
from functools import cached_property
from operator import and_
from typing import NamedTuple, Self

from collector.jobs.energy.meters import Meters, choose_meters
from collector.jobs.energy.node_power import NodePower
from collector.jobs.energy.slices import Slices, T, continues_in_next_hour, rates
from spool.records.usage import CgroupSeries, NodeSeries, ProcessSeries, Series, Usage

_LoadSeries = NodeSeries | ProcessSeries | CgroupSeries
_LEAST_BUSY_CPUS = 0.5
_MAX_THREADS_PER_CORE = 8


class Allocation(NamedTuple):
    """What a job held on one node."""

    cpus: float = 0
    whole_gpus: float = 0
    #: The indexes of those GPUs, if a prolog recorded them.
    gpu_indexes: list[int] | None = None


class JobPower(NamedTuple):
    """A job's watts in each slice."""

    host: list[float]
    gpus: list[float]
    #: Whether its part of the host's power is known.
    has_host: list[bool]
    #: The part of the host's power that other jobs' CPU time accounts for.
    of_neighbours: list[float]


class _Load(NamedTuple):
    """The use of a job or of the node in each slice."""

    is_read: list[bool]
    busy_cpus: list[float]
    memory_kb: list[float]


def _sums(columns: Iterable[list[float]], count: int) -> list[float]:
    return list(map(sum, zip([0.0] * count, *columns, strict=True)))


class NodeShares:
    def __init__(self, summary: Usage, meters: Meters) -> None:
        of_meters = (*meters.node, *meters.packages, *meters.memory, *meters.cards.values())
        of_jobs = [series for job in summary.jobs for series in (*job.processes, *job.cgroups)]
        self.slices = Slices([*(series for meter in of_meters for series in meter), *summary.load, *of_jobs])
        self.power = NodePower(summary, meters, self.slices)
        count = self.slices.count
        #: A series that ends with one of these readings goes on in the next hour.
        self._last_times = {
            times.times[-1] for times in (summary.sample_times, summary.cgroup_times) if times and times.times
        }
        self._node_cpus = max((series.cpus or 0 for series in summary.load), default=0)
        # A cgroup also counts short-lived processes, so it overwrites them.
        self._loads = {str(job.job_id): self._load_of([*job.processes, *job.cgroups]) for job in summary.jobs}
        self._busy_cpus = _sums((load.busy_cpus for load in self._loads.values()), count)
        self._set_prices(self._load_of(summary.load), _sums((load.memory_kb for load in self._loads.values()), count))
        self._card_uses = {str(job.job_id): self._card_use(job.processes) for job in summary.jobs}
        self._card_totals = {
            card: _sums((uses[card] for uses in self._card_uses.values() if card in uses), count)
            for card in self.power.cards
        }
        self._mig_cards = {gpu.index for series in summary.load for gpu in series.gpus if gpu.mig}

    @classmethod
    def of(cls, summary: Usage, node_meter_names: tuple[str, ...]) -> Self | None:
        """Return the shares, or None if the summary has no usable meter."""
        meters = choose_meters(summary.energy, node_meter_names)
        return cls(summary, meters) if meters.node or meters.packages or meters.cards else None

    def _write(self, column: list[T], series: Series, values: Iterable[T]) -> None:
        """Write a series of samples. Meters are read at other times, so it is extended at both ends of the hour."""
        forwards = series.ends[-1] in self._last_times and continues_in_next_hour(series)
        self.slices.write(column, series, values, series.start < 0, forwards)

    def _load_of(self, all_series: Iterable[_LoadSeries]) -> _Load:
        count = self.slices.count
        load = _Load([False] * count, [0.0] * count, [0.0] * count)
        for series in all_series:
            if series.cpu_seconds:
                self._write(load.is_read, series, [True] * len(series.ends))
                self._write(load.busy_cpus, series, rates(series, series.cpu_seconds))
                if series.memory_kb:
                    self._write(load.memory_kb, series, series.memory_kb)
        return load

    def _set_prices(self, node: _Load, jobs_memory_kb: list[float]) -> None:
        """Find the watts that a busy CPU, a KiB of memory, and a CPU of a job without readings each get."""
        self._per_busy_cpu: list[float] = []
        self._per_kb: list[float] = []
        self._per_unread_cpu: list[float] = []
        for index, watts in enumerate(self.power.host):
            busy_cpus, memory_kb = self._busy_cpus[index], jobs_memory_kb[index]
            memory_watts = watts * self.power.memory_part[index]
            # On a node that is nearly idle, a job that uses next to nothing must not get all of the power.
            per_busy_cpu = (watts - memory_watts) / max(node.busy_cpus[index], busy_cpus, _LEAST_BUSY_CPUS)
            per_kb = memory_watts / max(node.memory_kb[index], memory_kb, 1)
            remaining_watts = max(watts - per_busy_cpu * busy_cpus - per_kb * memory_kb, 0)
            self._per_busy_cpu.append(per_busy_cpu)
            self._per_kb.append(per_kb)
            self._per_unread_cpu.append(remaining_watts / max(self._node_cpus - busy_cpus, 1))

    def _card_use(self, all_series: list[ProcessSeries]) -> dict[int, list[float]]:
        """Return, for each GPU, how much of it a job's processes were on. A MIG instance counts with its size."""
        uses: dict[int, list[float]] = {}
        for series in all_series:
            devices = [gpu for gpu in series.gpus if not gpu.unattributed and gpu.index in self.power.cards]
            for card in {gpu.index for gpu in devices}:
                share = sum(gpu.share for gpu in devices if gpu.index == card)
                self._write(uses.setdefault(card, [0.0] * self.slices.count), series, [share] * len(series.ends))
        return uses

    def may_be_whole_node(self, held: Allocation) -> bool:
        """Return whether an allocation can be all of the node. Slurm may count a core's threads as one CPU."""
        return held.cpus * _MAX_THREADS_PER_CORE >= self._node_cpus

    @cached_property
    def whole_node(self) -> JobPower:
        """The power of a job that has the node to itself."""
        count = self.slices.count
        return JobPower(self.power.host, _sums(self.power.cards.values(), count), self.power.has_host, [0.0] * count)

    def power_of(self, job_id: str, held: Allocation) -> JobPower:
        """Return a job's share in each slice, as if it ran in all of them."""
        load = self._loads.get(job_id) or self._load_of([])
        can_use_allocation = bool(held.cpus and self._node_cpus)
        host, of_neighbours = [], []
        for index, (is_read, busy_cpus, memory_kb) in enumerate(zip(*load, strict=True)):
            if is_read:
                host.append(busy_cpus * self._per_busy_cpu[index] + memory_kb * self._per_kb[index])
            else:
                free_cpus = max(self._node_cpus - self._busy_cpus[index], 0)
                host.append(min(held.cpus, free_cpus) * self._per_unread_cpu[index])
            of_neighbours.append((self._busy_cpus[index] - busy_cpus) * self._per_busy_cpu[index])
        has_host = self.power.has_host if can_use_allocation else list(map(and_, self.power.has_host, load.is_read))
        uses, count = self._card_uses.get(job_id, {}), self.slices.count
        gpus = (
            [self._gpu_watts(uses, held, index) for index in range(count)] if uses or held.whole_gpus else [0.0] * count
        )
        return JobPower(host, gpus, has_host, of_neighbours)

    def _gpu_watts(self, uses: dict[int, list[float]], held: Allocation, index: int) -> float:
        """Return the power of the GPUs that a job used in one slice, and of those that it held without using them."""
        cards = self.power.cards
        watts = sum(
            cards[card][index] * use[index] / max(self._card_totals[card][index], 1) for card, use in uses.items()
        )
        unused = [card for card in cards if not self._card_totals[card][index] and card not in self._mig_cards]
        if held.gpu_indexes:
            return watts + sum(cards[card][index] for card in unused if card in held.gpu_indexes)
        unused_count = held.whole_gpus - sum(use[index] > 0 for use in uses.values())
        if unused and unused_count > 0:  # which of them it held is unknown, so it gets their mean
            watts += min(unused_count / len(unused), 1) * sum(cards[card][index] for card in unused)
        return watts
