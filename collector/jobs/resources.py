"""What a job requested or was allocated, from a TRES list such as `cpu=4,gres/gpu=1,mem=8G`."""

import functools
from collections import Counter
from contextlib import suppress
from typing import NamedTuple

from slurm import values
from slurm.gres import mig_share

#: The generic resources through which Slurm lets several jobs share a GPU.
_SHARING_GRES = ("shard", "mps")


class GpuShares(NamedTuple):
    """Parts of a GPU that other jobs may use too."""

    #: `shard` or `mps`.
    gres: str
    amount: int


class Resources(NamedTuple):
    """Totals over all nodes. None is unknown, or not requested."""

    cpus: int | None = None
    memory_kb: int | None = None
    #: As Slurm counts them, so a MIG instance is one.
    gpus: int | None = None
    #: The same in whole GPUs, if the list names their types.
    whole_gpus: float | None = None
    has_mig: bool = False
    gpu_shares: GpuShares | None = None
    nodes: int | None = None
    #: What Slurm charges for, by the partition's TRESBillingWeights.
    billing: int | None = None

    @property
    def has_gpus(self) -> bool:
        return bool(self.gpus or self.gpu_shares)


NO_RESOURCES = Resources()


@functools.lru_cache(maxsize=4096)
def parse_resources(tres: str) -> Resources:
    """Parse a TRES list. Nothing is known of an invalid one."""
    with suppress(ValueError):
        gpus = values.gpu_count(tres)
        by_type = _counts_by_type(tres, "gpu")
        whole_gpus = None
        if gpus and sum(by_type.values()) == gpus:
            whole_gpus = sum(count * (mig_share(name) or 1) for name, count in by_type.items())
        return Resources(
            cpus=values.count(values.resource(tres, "cpu")) or None,
            memory_kb=values.requested_memory_kb(values.resource(tres, "mem"), None, None) or None,
            gpus=gpus,
            whole_gpus=whole_gpus,
            has_mig=any(map(mig_share, by_type)),
            gpu_shares=None if gpus else _gpu_shares(tres),
            nodes=values.count(values.resource(tres, "node")) or None,
            billing=values.count(values.resource(tres, "billing")),
        )
    return NO_RESOURCES


@functools.lru_cache(maxsize=4096)
def allocated_resources(allocated: str, requested: str) -> Resources:
    """Return the allocation. The request stands in for the parts that it lacks, as it does for a pending job."""
    given, asked = parse_resources(allocated), parse_resources(requested)
    with_gpus = given if given.has_gpus else asked
    return with_gpus._replace(
        cpus=given.cpus or asked.cpus,
        memory_kb=given.memory_kb or asked.memory_kb,
        nodes=given.nodes,
        # Slurm leaves a billing of zero out of an allocation.
        billing=given.billing or (0 if given.cpus and asked.billing is not None else None),
    )


def _counts_by_type(tres: str, gres: str) -> dict[str, int]:
    prefix = f"gres/{gres}:"
    counts: Counter[str] = Counter()
    for item in tres.split(","):
        if item.startswith(prefix):  # a pseudonymised export can give two types one name
            name, _, count = item.removeprefix(prefix).partition("=")
            counts[name] += values.count(count) or 0
    return counts


def _gpu_shares(tres: str) -> GpuShares | None:
    for gres in _SHARING_GRES:
        if amount := values.count(values.resource(tres, f"gres/{gres}")) or sum(_counts_by_type(tres, gres).values()):
            return GpuShares(gres, amount)
    return None
