"""Generic resources, such as GPUs, as Slurm writes them for a node or a job."""

import functools
import re
from typing import NamedTuple

from slurm import values

_MIG_PROFILE = re.compile(r"([1-7])g[._]?([0-9]+)gb")
#: Most GPUs have seven MIG compute slices. These profiles exist only on GPUs that have four.
_PROFILES_OF_FOUR_SLICES = frozenset({"1g.6gb", "2g.12gb", "4g.24gb", "2g.48gb", "4g.96gb"})


class Gres(NamedTuple):
    """A generic resource, such as `gpu:a100:2`."""

    name: str
    #: Empty if no type is given.
    type: str
    amount: int


def parse_gres(text: str, multiplier: int = 1) -> tuple[Gres, ...]:
    """Parse a node's `gpu:a100:2(S:0)`, or a job's `gres:gpu:2`, `gres/gpu:a100=2` or `gres/gpu`."""
    found = []
    without_sockets = re.sub(r"\([^()]*\)", "", values.text_or_none(text) or "")
    for item in without_sockets.split(","):
        name, *parts = re.split("[:=]", re.sub("^gres[:/]", "", item))
        parts = [part for part in parts if part != "no_consume"]
        ends_with_amount = parts and re.fullmatch("[0-9]+[KMGTP]?", parts[-1])
        amount = values.count(parts.pop()) if ends_with_amount else 1
        if name and name != "cpu" and "/" not in name and amount:  # a name with a slash is another TRES, like a licence
            found.append(Gres(name, type=parts[0] if parts else "", amount=amount * multiplier))
    return tuple(found)


@functools.lru_cache(maxsize=256)
def mig_share(gpu_type: str) -> float | None:
    """Return the share of a GPU that a MIG profile such as `a100_3g.40gb` stands for. None if it is not a profile."""
    profile = _MIG_PROFILE.search(gpu_type.lower())
    if profile is None:
        return None
    slices, gigabytes = profile.groups()
    return int(slices) / (4 if f"{slices}g.{gigabytes}gb" in _PROFILES_OF_FOUR_SLICES else 7)
