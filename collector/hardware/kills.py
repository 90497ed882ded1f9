"""What a `hardware` record says about a process that the kernel killed.

The answers come from the record's original lines, so they are the same for records of every release.
"""

import re
from typing import Literal

from spool.records.hardware import Hardware

#: Linux 5.0 and 5.1 log CONSTRAINT_NONE for a cgroup's limit too, so these words are tested first.
_LIMIT = re.compile(r",oom_memcg=|=CONSTRAINT_MEMCG|Memory cgroup out of memory|killed as a result of limit")
_NODE = re.compile(r",global_oom|=CONSTRAINT_(?:NONE|CPUSET|MEMORY_POLICY)|Out of memory")
_KILLING_KINDS = ("oom", "memory_failure")


def oom_scope(fault: Hardware) -> Literal["limit", "node"] | None:
    """Return what ran out of memory in an out-of-memory kill, or None if the log does not say.

    "limit" means that a memory cgroup reached its limit. "node" means the whole node, a cpuset or a NUMA policy.
    """
    if fault.kind != "oom":
        return None
    if _LIMIT.search(fault.raw or ""):
        return "limit"
    return "node" if _NODE.search(fault.raw or "") else None


def killed_pid(fault: Hardware) -> int | None:
    """Return the ID of the process that was killed for lack of memory or by a memory error, if the log names one."""
    pid = fault.decoded.get("pid")
    return pid if fault.kind in _KILLING_KINDS and isinstance(pid, int) else None
