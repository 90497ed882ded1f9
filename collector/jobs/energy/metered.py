"""What the meters of an attempt's nodes show of it. It is summed up one hour at a time."""

import math
from collections.abc import Iterator
from itertools import compress
from operator import add, mul

from msgspec import Struct

from collector.jobs.energy import scopes
from collector.jobs.energy.node_shares import Allocation, JobPower, NodeShares, may_be_whole_node
from collector.jobs.hosts import host_names
from collector.jobs.runs import HeldPeriod, JobAttempt, gpu_indexes_on
from collector.jobs.usage import NodeUsage, host_set
from spool.records.times import HOUR


class MeteredHour(Struct, array_like=True, gc=False):
    """Sums over an attempt's nodes. Seconds are those in which the host, the GPUs, or either had a meter."""

    joules: float = 0
    host_seconds: float = 0
    gpu_seconds: float = 0
    any_seconds: float = 0


class Metered(Struct, array_like=True):
    by_hour: dict[int, MeteredHour] = {}
    joules_by_scope: dict[str, float] = {}

    def add(self, hour: int, seconds: list[float], power: JobPower, is_whole_node: list[bool]) -> None:
        """Add the given seconds of each slice."""
        has_gpus = [watts > 0 for watts in power.gpus]
        any_seconds = sum(compress(seconds, map(add, power.has_host, has_gpus)))
        if not any_seconds:
            return
        counted = self.by_hour.setdefault(hour, MeteredHour())
        counted.any_seconds += any_seconds
        counted.host_seconds += sum(compress(seconds, power.has_host))
        counted.gpu_seconds += sum(compress(seconds, map(add, has_gpus, map(mul, power.has_host, is_whole_node))))
        for index, joules in enumerate(map(mul, seconds, map(add, power.host, power.gpus))):
            if joules:
                scope = _scope(power.has_host[index], has_gpus[index], is_whole_node[index])
                counted.joules += joules
                self.joules_by_scope[scope] = self.joules_by_scope.get(scope, 0) + joules


def _scope(has_host: bool, has_gpus: bool, is_whole_node: bool) -> str:
    if not has_host:
        return scopes.GPU
    if is_whole_node:
        return scopes.NODE
    return scopes.CPU_AND_GPU if has_gpus else scopes.CPU


class MeteredEnergy(Struct, array_like=True):
    """Whether an attempt had its nodes to itself is known only at its end, so both answers are kept."""

    share: Metered
    whole_nodes: Metered
    #: By node. A node that has two names can have two summaries of one time.
    counted_until: dict[str, float] = {}

    def add(self, run: JobAttempt, node: str, seen: NodeUsage | None, shares: NodeShares, hour: int) -> None:
        """Add one node's summary. `seen` is the attempt's usage of that node, if the samples show any."""
        hour_start = hour * HOUR
        for start, end, held in _held_on(run, node, seen):
            start = max(start, hour_start + shares.power.start, self.counted_until.get(node, 0))
            end = min(end, hour_start + shares.power.end)
            if start >= end:
                continue
            self.counted_until[node] = end
            power = shares.power_of(run.job_id, held, (run.start or 0) - hour_start, (run.end or math.inf) - hour_start)
            # A summary's first bins begin in the hour before.
            for of_hour, first, last in ((hour - 1, start, min(end, hour_start)), (hour, max(start, hour_start), end)):
                if first < last:
                    seconds = shares.slices.seconds_in(first - hour_start, last - hour_start)
                    self.share.add(of_hour, seconds, power, shares.power.is_whole_node)
                    if may_be_whole_node(held.cpus, shares.node_cpus):
                        self.whole_nodes.add(of_hour, seconds, shares.whole_node, shares.power.is_whole_node)


def _held_on(run: JobAttempt, node: str, seen: NodeUsage | None) -> Iterator[tuple[float, float, Allocation]]:
    """Yield from when to when an attempt was on a node, and what it held there. Its nodes count as equal."""
    if run.start is None:
        if seen:
            yield seen.first, seen.last, Allocation()
        return
    indexes = gpu_indexes_on(run, node)
    for period in run.periods or [HeldPeriod(run.start, run.end, run.hosts, run.allocated, 0)]:
        if node in host_set(period.hosts) or (seen and node not in host_set(run.hosts)):
            resources, node_count = period.resources, len(host_names(period.hosts)) or 1
            gpus = 0 if resources.has_mig else (resources.gpus or 0) / node_count
            held = Allocation((resources.cpus or 0) / node_count, gpus, indexes if gpus else None)
            yield period.start, period.end or run.end or math.inf, held
