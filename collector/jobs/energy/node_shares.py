"""Sharing out a node's power among its jobs.

A job's share depends only on the node's summary and on the job's own allocation. So it is the same whichever other
jobs are computed with it. What no job gets is the node's idle share.
"""

from functools import cached_property
from operator import and_
from typing import NamedTuple, Self

from collector.jobs.capacity import MAX_THREADS_PER_CORE
from collector.jobs.energy.loads import Loads, Margin, margins_of
from collector.jobs.energy.meters import Meters, choose_meters
from collector.jobs.energy.node_power import NodePower
from collector.jobs.energy.slices import Slices, sums
from spool.records.usage import Usage

#: A node counts as at least this busy, so that a job that uses next to nothing does not get all of its power.
_LEAST_BUSY_CPUS = 0.5


class Allocation(NamedTuple):
    """What a job held on one node."""

    cpus: float = 0
    whole_gpus: float = 0
    #: The indexes of those GPUs, if a prolog recorded them.
    gpu_indexes: list[int] | None = None


class JobPower(NamedTuple):
    """A job's watts in each slice. The host is the node without its GPUs."""

    host: list[float]
    gpus: list[float]
    #: Whether its part of the host's power is known.
    has_host: list[bool]


def may_be_whole_node(allocated_cpus: float, node_threads: int) -> bool:
    """Return whether an allocation can be all of a node. Slurm may count a core's threads as one CPU."""
    return allocated_cpus * MAX_THREADS_PER_CORE >= node_threads


class NodeShares:
    """Times are seconds since the start of the summary's hour."""

    def __init__(self, summary: Usage, meters: Meters) -> None:
        of_meters = (*meters.node, *meters.packages, *meters.memory, *meters.cards.values())
        of_jobs = [series for job in summary.jobs for series in (*job.processes, *job.cgroups)]
        margins = margins_of(summary)
        self._margins: dict[str, list[Margin]] = {}
        for margin in (*margins.before, *margins.after):
            self._margins.setdefault(margin.job_id, []).append(margin)
        self.slices = Slices(
            [*(series for meter in of_meters for series in meter), *summary.load, *of_jobs],
            [*(margin.start for margin in margins.before), *(margin.end for margin in margins.after)],
        )
        self.power = NodePower(summary, meters, self.slices)
        self._loads = loads = Loads(summary, self.slices, margins)
        self.node_cpus = max((series.cpus or 0 for series in summary.load), default=0)
        self._card_totals = {
            card: sums((cards[card] for cards in loads.cards_by_job.values() if card in cards), self.slices.count)
            for card in self.power.cards
        }
        self._mig_cards = {gpu.index for series in summary.load for gpu in series.gpus if gpu.mig}
        #: The watts that a busy CPU, a KiB of memory, and an allocated CPU of a job without readings each get.
        self._per_busy_cpu: list[float] = []
        self._per_kb: list[float] = []
        self._per_unread_cpu: list[float] = []
        for index in range(self.slices.count):
            self._add_prices(index)

    @classmethod
    def of(cls, summary: Usage, node_meter_names: tuple[str, ...]) -> Self | None:
        """Return the shares, or None if the summary has no usable meter."""
        meters = choose_meters(summary.energy, node_meter_names)
        return cls(summary, meters) if meters.node or meters.packages or meters.cards else None

    def _add_prices(self, index: int) -> None:
        watts, node = self.power.host[index], self._loads.node
        busy_cpus, memory_kb = self._loads.busy_cpus[index], self._loads.memory_kb[index]
        memory_watts = watts * self.power.memory_part[index]
        per_busy_cpu = (watts - memory_watts) / max(node.busy_cpus[index], busy_cpus, _LEAST_BUSY_CPUS)
        per_kb = memory_watts / max(node.memory_kb[index], memory_kb, 1)
        remaining_watts = max(watts - per_busy_cpu * busy_cpus - per_kb * memory_kb, 0)
        self._per_busy_cpu.append(per_busy_cpu)
        self._per_kb.append(per_kb)
        # Jobs without readings cannot hold more CPUs than the others leave, so they never get more than remains.
        self._per_unread_cpu.append(remaining_watts / max(self.node_cpus - busy_cpus, 1))

    @cached_property
    def whole_node(self) -> JobPower:
        """The power of a job that has the node to itself."""
        return JobPower(self.power.host, sums(self.power.cards.values(), self.slices.count), self.power.has_host)

    def power_of(self, job_id: str, held: Allocation, start: float, end: float) -> JobPower:
        """Return the share of a job that runs from `start` to `end`. Only the slices of that time are valid."""
        load, count = self._loads.of_job(job_id), self.slices.count
        host = [
            busy_cpus * self._per_busy_cpu[index] + memory_kb * self._per_kb[index]
            if is_read
            else min(held.cpus, max(self.node_cpus - self._loads.busy_cpus[index], 0)) * self._per_unread_cpu[index]
            for index, (is_read, busy_cpus, memory_kb) in enumerate(zip(*load, strict=True))
        ]
        for margin in self._margins.get(job_id, ()):
            # All CPU time of a margin was used in the part of it in which the job ran.
            if (seconds := min(margin.end, end) - max(margin.start, start)) > 0:
                for index in self.slices.between(margin.start, margin.end):
                    more_cpus = load.busy_cpus[index] * ((margin.end - margin.start) / seconds - 1)
                    host[index] = min(host[index] + more_cpus * self._per_busy_cpu[index], self.power.host[index])
        has_host = self.power.has_host
        if not (held.cpus and self.node_cpus):
            has_host = list(map(and_, has_host, load.is_read))
        uses = {card: use for card, use in self._loads.cards_by_job.get(job_id, {}).items() if card in self.power.cards}
        if not (uses or held.whole_gpus):
            return JobPower(host, [0.0] * count, has_host)
        return JobPower(host, [self._gpu_watts(uses, held, index) for index in range(count)], has_host)

    def _gpu_watts(self, uses: dict[int, list[float]], held: Allocation, index: int) -> float:
        """Return the power of the GPUs that a job used in one slice, and of those that it held without using them."""
        cards, totals = self.power.cards, self._card_totals
        watts = sum(cards[card][index] * use[index] / max(totals[card][index], 1) for card, use in uses.items())
        unused = [card for card in cards if not totals[card][index] and card not in self._mig_cards]
        if held.gpu_indexes:
            return watts + sum(cards[card][index] for card in unused if card in held.gpu_indexes)
        unused_count = held.whole_gpus - sum(use[index] > 0 for use in uses.values())
        if unused and unused_count > 0:  # which of them it held is unknown, so it gets their mean
            watts += min(unused_count / len(unused), 1) * sum(cards[card][index] for card in unused)
        return watts
