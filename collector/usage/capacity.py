"""How many core-hours and GPU-hours a cluster could have delivered, from its nodes' history or from the config."""

import bisect
import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime, time, tzinfo
from operator import attrgetter

from collector.config.schema import Config
from collector.jobs.cluster_history import Capacity, CapacityStep, ClusterHistory
from collector.nodes.intervals import StateHistory
from collector.nodes.status import OUTAGE_STATES, NodeState
from spool.records.times import HOUR

#: A draining node still runs jobs.
_DOWN_STATES = frozenset(OUTAGE_STATES) - {NodeState.DRAINING}
#: If no more than this share of a period is unknown, that part is taken to be like the rest.
_MAX_UNKNOWN_SHARE = 0.05


class CapacityHistory:
    """The capacity is unknown in the history's missing times, because the jobs of those times are unknown too."""

    def __init__(self, cluster: str, history: ClusterHistory, config: Config, zone: tzinfo | None) -> None:
        recorded, missing = history.recorded, history.missing
        stated = sorted(_stated_steps(config, cluster, zone))

        def at(moment: float) -> Capacity | None:
            is_missing = any(start <= moment < end for start, end in missing)
            return None if is_missing else _at(recorded, moment) or _at(stated, moment)

        times = {-math.inf, *(step.start for step in recorded + stated), *itertools.chain(*missing)}
        self._steps = [CapacityStep(start, at(start)) for start in sorted(times)]

    def hours(self, start: float, end: float) -> Capacity | None:
        """Return the hours of a range of time, or None if the capacity is unknown for too much of it."""
        first = bisect.bisect(self._steps, start, key=attrgetter("start")) - 1
        steps = self._steps[first : bisect.bisect_left(self._steps, end, key=attrgetter("start"))]
        times = [start, *(step.start for step in steps[1:]), end]
        lengths = [last - first for first, last in itertools.pairwise(times)]

        def hours_of(name: str) -> float | None:
            amounts = (step.capacity and getattr(step.capacity, name) for step in steps)
            known = [(amount, seconds) for amount, seconds in zip(amounts, lengths, strict=True) if amount is not None]
            known_share = sum(seconds for _, seconds in known) / (end - start)
            if known_share < 1 - _MAX_UNKNOWN_SHARE:
                return None
            return float(sum(amount * seconds for amount, seconds in known)) / known_share / HOUR

        cores, gpus, down_cores, down_gpus = map(hours_of, Capacity._fields)
        return None if cores is None else Capacity(cores, gpus or 0, down_cores, down_gpus)


def _at(steps: list[CapacityStep], moment: float) -> Capacity | None:
    index = bisect.bisect(steps, moment, key=attrgetter("start"))
    return steps[index - 1].capacity if index else None


def _stated_steps(config: Config, cluster: str, zone: tzinfo | None) -> Iterator[CapacityStep]:
    """Yield the entries that name the cluster. If there are none, yield those that name no cluster."""
    entries = config.capacity.values()
    own = [entry for entry in entries if entry.cluster and config.full_cluster_name(entry.cluster) == cluster]
    for entry in own or [entry for entry in entries if entry.cluster is None]:
        is_always = entry.since is None or entry.since.year < 1970
        start = datetime.combine(entry.since, time(), zone).timestamp() if entry.since and not is_always else -math.inf
        yield CapacityStep(start, Capacity(entry.cores, entry.gpus))


def recorded_steps(nodes: StateHistory) -> Iterator[CapacityStep]:
    """Add up all nodes. The sum is unknown whenever one node's capacity is."""
    changes: dict[float, list[float]] = defaultdict(lambda: [0.0] * 5)
    for group in nodes.nodes_by_history():
        for start, end, status in nodes.intervals(group[0]):
            capacity = status.capacity
            cores, gpus = (len(group) * (capacity.cpus or 0), len(group) * (capacity.gpus or 0)) if capacity else (0, 0)
            is_down = status.state in _DOWN_STATES
            amounts = (cores, gpus, cores if is_down else 0, gpus if is_down else 0, 0 if cores else 1)
            changes[start] = _plus(changes[start], amounts)
            changes[end] = _plus(changes[end], (-amount for amount in amounts))
    sums = [0.0] * 5
    for moment, change in sorted(changes.items()):
        sums = _plus(sums, change)
        *totals, unknown_nodes = (round(amount, 3) for amount in sums)
        total = Capacity(*totals)
        yield CapacityStep(moment, total if total.cores and not unknown_nodes else None)


def _plus(first: Iterable[float], second: Iterable[float]) -> list[float]:
    return [one + other for one, other in zip(first, second, strict=True)]
