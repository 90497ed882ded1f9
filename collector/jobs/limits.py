"""What the hardware of an attempt's nodes means for its figures: what is possible, and what it really held.

Capacities are looked up only if the attempt's own records leave a question open.
"""

from collector.jobs.capacity import MAX_THREADS_PER_CORE, UNKNOWN_CAPACITY, Capacity, CapacityOf
from collector.jobs.hosts import host_names
from collector.jobs.resources import Resources
from collector.jobs.runs import JobAttempt
from slurm.gres import mig_share

#: Clocks and counters are not exact, so a reading may be this much above a limit.
_TOLERANCE = 1.05
#: Limits for a node whose hardware is unknown.
_MAX_THREADS = 4096
_MAX_MEMORY_KB = 64 << 30
#: Slurm's memory of a node is what jobs may use, and sites set it below the real size.
_MEMORY_TOLERANCE = 2
_USUAL_THREADS_PER_CORE = 2


class HardwareLimits:
    def __init__(self, run: JobAttempt, capacity_of: CapacityOf) -> None:
        self._run = run
        self._capacity_of = capacity_of
        self._hosts = host_names(run.hosts)

    def _capacity(self, node: str) -> Capacity:
        return self._capacity_of(self._run.cluster, node, self._run.start or self._run.begin)

    def _capacities(self) -> list[Capacity]:
        return [self._capacity(node) for node in self._hosts] or [UNKNOWN_CAPACITY]

    def node_can_keep_busy(self, node: str, busy_cpus: float, counted_cpus: int) -> bool:
        """Return whether a load is possible. `counted_cpus` is the number in the node's samples, or zero."""
        if counted_cpus:
            return busy_cpus <= _TOLERANCE * counted_cpus
        if busy_cpus <= _TOLERANCE * (self._run.allocated.cpus or 1):
            return True
        return busy_cpus <= _TOLERANCE * (self._capacity(node).max_threads or _MAX_THREADS)

    def job_can_keep_busy(self, busy_cpus: float) -> bool:
        """Return whether accounting's load is credible. Above the allocation, the nodes must be known to allow it."""
        allocated_cpus = self._run.allocated.cpus
        if busy_cpus <= _TOLERANCE * (allocated_cpus or 1):
            return True
        threads = [capacity.max_threads for capacity in self._capacities()]
        if None in threads:
            return allocated_cpus is None and busy_cpus <= _MAX_THREADS * len(threads)
        return busy_cpus <= _TOLERANCE * sum(filter(None, threads))

    def node_can_hold(self, node: str, memory_kb: float) -> bool:
        return memory_kb <= self._undoubted_memory_kb() or memory_kb <= _max_memory_kb(self._capacity(node))

    def job_can_hold(self, memory_kb: float) -> bool:
        return memory_kb <= self._undoubted_memory_kb() or memory_kb <= sum(map(_max_memory_kb, self._capacities()))

    def _undoubted_memory_kb(self) -> float:
        return min(self._run.allocated.memory_kb or 1 << 20, _MAX_MEMORY_KB)

    def usable_cpus(self) -> int | None:
        """Return the CPUs that the attempt could be expected to keep busy.

        Slurm allocates whole cores and counts each of their threads as a CPU. The threads that it adds to a request
        for that reason are not available to any other job, and are not wasted.
        """
        allocated, requested = self._run.allocated.cpus, self._run.requested.cpus
        if self._run.source != "slurm" or self._run.periods:
            return allocated
        if not (allocated and requested and requested < allocated <= requested * MAX_THREADS_PER_CORE):
            return allocated
        threads = max(capacity.threads_per_core or _USUAL_THREADS_PER_CORE for capacity in self._capacities())
        return requested if allocated <= requested * threads else allocated

    def may_have_had_mig(self, node: str) -> bool:
        """Return whether GPUs of an unnamed type may be MIG instances."""
        return self._run.allocated.whole_gpus is None and self._capacity(node).has_mig

    def whole_gpus(self, resources: Resources) -> float | None:
        """Return the GPUs of an allocation in whole GPUs. None if it has none, or if their size is unknown."""
        if resources.whole_gpus:
            return resources.whole_gpus
        if resources.gpus:
            sizes = set().union(*map(_gpu_sizes, self._capacities())) or {1}
            return resources.gpus * sizes.pop() if len(sizes) == 1 else None
        if shares := resources.gpu_shares:
            per_share = {_gpus_per_share(capacity, shares.gres) for capacity in self._capacities()}
            if len(per_share) == 1 and (size := per_share.pop()):
                return shares.amount * size
        return None


def _max_memory_kb(capacity: Capacity) -> float:
    return _MEMORY_TOLERANCE * capacity.memory_kb if capacity.memory_kb else _MAX_MEMORY_KB


def _gpu_sizes(capacity: Capacity) -> set[float]:
    return {mig_share(gres.type) or 1 for gres in capacity.gres if gres.name == "gpu"}


def _gpus_per_share(capacity: Capacity, gres_name: str) -> float | None:
    whole_gpus = sum(gres.amount * (mig_share(gres.type) or 1) for gres in capacity.gres if gres.name == "gpu")
    share_count = capacity.gres_count(gres_name)
    return whole_gpus / share_count if share_count else None
