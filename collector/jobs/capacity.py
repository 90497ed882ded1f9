"""What hardware a node has, from Slurm's `nodes` records or else from its `sysinfo` records."""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from collector.archive.clusters import last_record_times
from collector.archive.reader import Archive
from collector.jobs.hosts import host_names
from slurm import hostlist
from slurm.gres import Gres, mig_share, parse_gres
from spool.query import Query
from spool.records.hosts import HostSet
from spool.records.nodes import NodeGroup, Nodes
from spool.records.sonar import SysinfoAttributes
from spool.records.times import DAY

MAX_THREADS_PER_CORE = 8
_MAX_SNAPSHOTS = 32


class Capacity(NamedTuple):
    """None is unknown."""

    #: At least the number of hardware threads. It is only a limit on what is possible.
    max_threads: int | None = None
    threads_per_core: int | None = None
    memory_kb: int | None = None
    gres: tuple[Gres, ...] = ()
    #: A job that holds this many CPUs has the whole node.
    cpus: int | None = None

    @property
    def has_mig(self) -> bool:
        return any(gres.name == "gpu" and mig_share(gres.type) for gres in self.gres)

    def gres_count(self, name: str) -> int:
        return sum(gres.amount for gres in self.gres if gres.name == name)


UNKNOWN_CAPACITY = Capacity()
#: Returns the capacity of a node, given its cluster, its name and a time.
CapacityOf = Callable[[str, str, float], Capacity]


class _Snapshot:
    def __init__(self, by_node: dict[str, Capacity]) -> None:
        self._by_node = by_node
        self._names = HostSet(by_node)

    def find(self, node: str) -> Capacity | None:
        name = self._names.find(node)
        return None if name is None else self._by_node[name]


class Capacities:
    """Reads a day's records when a job first needs them. Both types are written at least daily."""

    def __init__(self, archive: Archive) -> None:
        self._archive = archive
        self._by_day: dict[tuple[str, int], _Snapshot] = {}
        self._last_times: dict[str, float] | None = None

    def of(self, cluster: str, node: str, time: float) -> Capacity:
        """Return the capacity at that time. For a backfilled job, only the node's latest capacity can be known."""
        if capacity := self._snapshot(cluster, time).find(node):
            return capacity
        if self._last_times is None:
            self._last_times = last_record_times(self._archive)
        return self._snapshot(cluster, self._last_times.get(cluster, time)).find(node) or UNKNOWN_CAPACITY

    def _snapshot(self, cluster: str, time: float) -> _Snapshot:
        key = cluster, int(time // DAY)
        if key not in self._by_day:
            if len(self._by_day) >= _MAX_SNAPSHOTS:  # jobs come in order of time, in either direction
                del self._by_day[max(self._by_day, key=lambda cached: abs(cached[1] - key[1]))]
            self._by_day[key] = _Snapshot(self._read(*key))
        return self._by_day[key]

    def _read(self, cluster: str, day: int) -> dict[str, Capacity]:
        archive = self._archive
        clusters = archive.config.all_cluster_names(cluster)
        query = Query(frozenset({"nodes"}), clusters, start=max(day - 1, 0) * DAY, end=(day + 1) * DAY)
        for stored in archive.stored(query, newest_hour_first=True):
            if record := archive.decode(stored, Nodes):
                return capacities_in(record)
        return {info.node: _capacity_of_sysinfo(info) for info in archive.records(query, SysinfoAttributes)}


def capacities_in(record: Nodes) -> dict[str, Capacity]:
    by_node: dict[str, Capacity] = {}
    for group in record.groups:
        if len(by_node) < hostlist.MAX_RECORDED_NAMES:
            by_node |= dict.fromkeys(host_names(",".join(group.names)), _capacity_of_group(group))
    return by_node


def _capacity_of_group(group: NodeGroup) -> Capacity:
    gres: tuple[Gres, ...] = ()
    with suppress(ValueError):
        gres = parse_gres(group.gres or "")
    max_threads = (group.cpus or 0) * (group.threads_per_core or 1)  # Slurm's CPUs may be whole cores
    return Capacity(
        max_threads or None, group.threads_per_core or None, group.memory_kb or None, gres, group.cpus or None
    )


def _capacity_of_sysinfo(info: SysinfoAttributes) -> Capacity:
    cpus = info.sockets * info.cores_per_socket * info.threads_per_core
    return Capacity(cpus or None, info.threads_per_core or None, info.memory or None, cpus=cpus or None)
