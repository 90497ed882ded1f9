"""The CPUs, GPUs and memory that an event says a job requested, was allocated and used."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from collector.lifecycle.condor import ad as ads

#: Amounts by Slurm's name for the resource, with memory in MiB. A resource that the log does not state is absent.
Resources = dict[str, float]

#: HTCondor's names in lower case, because its releases and formats differ in the case of `GPUs`.
_CONDOR_NAMES = {"cpu": "cpus", "gres/gpu": "gpus", "mem": "memory"}
#: In the reason why a job was stopped for using too much memory. It used at least the limit that it went over.
_MEMORY_IN_REASON = re.compile(r"(?:usage:|gone over (?:\w+ )?memory limit of) ([0-9]{1,12}) (?:megabytes|M[Bb])")
_REASON_ATTRIBUTES = ("holdreason", "reason", "message")


class ResourceReport(NamedTuple):
    """What one event says about resources."""

    requested: Resources
    allocated: Resources
    peak_memory_kb: int | None
    busy_cpus: float | None
    busy_gpus: float | None


def read_resources(ad: ads.Ad) -> ResourceReport:
    """Return the resources of a start, a size update, a hold, an eviction or a termination."""
    slot = ad.get("ExecuteProps")
    # A slot's other attributes describe its earlier jobs, so only its size is used.
    attributes = {key.lower(): value for key, value in (slot if isinstance(slot, dict) else ad).items()}
    allocated = _amounts(attributes, prefix="")
    if "gres/gpu" not in allocated and (gpu_ids := ads.text(attributes, "assignedgpus")):
        allocated["gres/gpu"] = len(gpu_ids.split(","))
    if isinstance(slot, dict):
        return ResourceReport(requested={}, allocated=allocated, peak_memory_kb=None, busy_cpus=None, busy_gpus=None)
    busy_gpus = ads.number(attributes, "gpusaverageusage")
    return ResourceReport(
        requested=_amounts(attributes, prefix="request"),
        allocated=allocated,
        peak_memory_kb=_peak_memory_kb(attributes),
        busy_cpus=ads.number(attributes, "cpususage"),
        busy_gpus=ads.number(attributes, "gpususage") if busy_gpus is None else busy_gpus,
    )


def _amounts(attributes: ads.Ad, prefix: str) -> Resources:
    """Return the amounts above zero. Slurm does not list a resource of which a job has none, either."""
    return {tres: amount for tres, name in _CONDOR_NAMES.items() if (amount := ads.number(attributes, prefix + name))}


def _peak_memory_kb(attributes: ads.Ad) -> int | None:
    """Return the largest figure for memory. No process uses none, so 0 means that it was not measured."""
    sizes_kb = [ads.number(attributes, "residentsetsize") or 0, (ads.number(attributes, "memoryusage") or 0) * 1024]
    for name in _REASON_ATTRIBUTES:
        sizes_kb += [int(megabytes) * 1024 for megabytes in _MEMORY_IN_REASON.findall(ads.text(attributes, name) or "")]
    return math.ceil(max(sizes_kb)) or None


def total_resources(parts: Sequence[Resources]) -> Resources:
    """Add up the resources of several processes or slots. A total is unknown if any part of it is."""
    if not all(parts):
        return {}
    totals: Resources = {}
    for name in _CONDOR_NAMES:
        amounts = [part[name] for part in parts if name in part]
        is_complete = len(amounts) == len(parts) or name == "gres/gpu"  # A slot that lists no GPUs has none.
        if amounts and is_complete:
            totals[name] = sum(amounts)
    return totals


def format_tres(resources: Resources) -> str | None:
    """Return text such as `cpu=8,gres/gpu=1,mem=16000M`, or None if no resource is known."""
    items = []
    for name, amount in sorted(resources.items()):
        if name == "mem":
            items.append(f"mem={math.ceil(amount)}M")
        else:
            digits = f"{amount:.6f}".rstrip("0").rstrip(".")
            items.append(f"{name}={digits}")
    return ",".join(items) or None
