"""Reducing Slurm's lists of resources to the standard ones. The name or type of any other could identify a group."""

import re

#: As in `3g.40gb`, `1c.3g.40gb` or `1g.10gb+me`.
MIG_PROFILE = r"(?:[0-9]+c\.)?[0-9]+g\.[0-9]+gb(?:[+-](?:me|me\.all|gfx))?"

_AMOUNT = r"[0-9.]+[KMGTP]?"
_GPU_RESOURCES = "gpu|shard|mps"
_STANDARD_TRES = re.compile(rf"(?:billing|cpu|mem|node|energy|gres/(?:{_GPU_RESOURCES}))={_AMOUNT}")
_MIG_TRES = re.compile(rf"gres/gpu:(?:[^=]*[_-])?(?P<profile>{MIG_PROFILE})=(?P<amount>{_AMOUNT})")
_STANDARD_USAGE = re.compile(rf"cpu=[0-9:.-]+|(?:energy|fs/disk|mem|vmem|pages|gres/gpumem|gres/gpuutil)={_AMOUNT}")
_GRES = re.compile(rf"(?P<name>{_GPU_RESOURCES})(?::(?P<type>.*))?:(?P<amount>{_AMOUNT})")
_MIG_TYPE = re.compile(rf"(?:.*[_-])?(?P<profile>{MIG_PROFILE})")
#: As in `(S:0,1)`, which lists the sockets of a resource.
_SOCKETS = re.compile(r"\([^()]*\)")


def standard_tres(tres: str) -> str:
    """Reduce a job's resources, as in `cpu=4,gres/gpu:a100_3g.40gb=1`. Of a GPU's type, only a MIG profile is kept."""
    kept = []
    for item in tres.split(","):
        if _STANDARD_TRES.fullmatch(item):
            kept.append(item)
        elif match := _MIG_TRES.fullmatch(item):
            kept.append(f"gres/gpu:{match['profile']}={match['amount']}")
    return ",".join(kept)


def standard_usage(usage: str) -> str:
    """Reduce a step's TRES usage, as in `cpu=07:50:00,gres/gpuutil=85`."""
    return ",".join(filter(_STANDARD_USAGE.fullmatch, usage.split(",")))


def standard_gres(gres: str) -> str:
    """Reduce a node's generic resources, as in `gpu:a100:2(S:0)`. Of a GPU's type, only a MIG profile is kept."""
    kept = []
    for item in _SOCKETS.sub("", gres).split(","):
        match = _GRES.fullmatch(item)
        if match is None:
            continue
        if mig := _MIG_TYPE.fullmatch(match["type"] or ""):
            kept.append(f"{match['name']}:{mig['profile']}:{match['amount']}")
        else:
            kept.append(f"{match['name']}:{match['amount']}")
    return ",".join(kept)
