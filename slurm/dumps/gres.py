"""Counting the GPUs in the columns `AllocGRES` and `ReqGRES`, which sacct had before Slurm 20.11."""

import functools
import re

#: As in `gpu`, `gpu:2`, `gpu:v100:2` or `PER_NODE:gpu:2`. Some releases print the GPU plugin's id in place of `gpu`.
_GPUS = re.compile(
    r"(?:^|,)(?:PER_(?P<per>NODE|JOB):)?(?:gpu|7696487)(?::[\w.+-]+)??(?:[:=](?P<count>[0-9]{1,9}))?(?=$|[,(])"
)


@functools.lru_cache(maxsize=1024)
def gpu_total(text: str, nodes: int = 1) -> int | None:
    """Return the number of GPUs in a GRES list. A request is for each node, so it needs the number of nodes."""
    total = 0
    for match in _GPUS.finditer(text.strip()):
        total += int(match["count"] or 1) * (1 if match["per"] == "JOB" else nodes)
    return total or None
