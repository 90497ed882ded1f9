"""What a `hardware` record says about a process that the kernel killed. It works for records of every release."""

import re
from typing import Literal

from spool.records.hardware import Hardware

#: Linux 5.0 and 5.1 log CONSTRAINT_NONE for a cgroup's limit too, so these words are tested first.
_LIMIT = re.compile(r",oom_memcg=|=CONSTRAINT_MEMCG|Memory cgroup out of memory|killed as a result of limit")
_NODE = re.compile(r",global_oom|=CONSTRAINT_(?:NONE|CPUSET|MEMORY_POLICY)|Out of memory")
#: The cgroup that reached its limit.
LIMIT_CGROUP = re.compile(r"(?:,oom_memcg=|as a result of limit of )(/[^,\s]*)")
_SOME_NUMA_NODES = re.compile("=CONSTRAINT_(?:CPUSET|MEMORY_POLICY)")
_KILLING_KINDS = ("oom", "memory_failure")


def scope_in(lines: str) -> Literal["limit", "node"] | None:
    """Return what ran out of memory according to the lines of an out-of-memory report."""
    if _LIMIT.search(lines):
        return "limit"
    return "node" if _NODE.search(lines) else None


def oom_scope(fault: Hardware) -> Literal["limit", "node"] | None:
    """Return what ran out of memory in an out-of-memory kill, or None if the log does not say.

    "limit" means that a memory cgroup reached its limit. "node" means the whole node, a cpuset or a NUMA policy.
    """
    if fault.kind != "oom":
        return None
    if fault.decoded.get("scope") == "limit":
        return "limit"
    if fault.decoded.get("scope") == "node":
        return "node"
    return scope_in(fault.raw or "")  # release 0.1 stored no scope


def is_shared_limit(fault: Hardware) -> bool:
    """Return whether a job's process was killed for the limit of a cgroup above the job, such as that of all jobs."""
    limit = LIMIT_CGROUP.search(fault.raw or "")
    return fault.job_id is not None and limit is not None and f"/job_{fault.job_id}/" not in f"{limit[1]}/"


def is_of_some_numa_nodes(fault: Hardware) -> bool:
    """Return whether only the memory that a cpuset or a NUMA policy allows ran out."""
    return _SOME_NUMA_NODES.search(fault.raw or "") is not None


def killed_pid(fault: Hardware) -> int | None:
    """Return the ID of the process that was killed for lack of memory or by a memory error, if the log names one.

    For a memory error, the kernel names a thread. Its ID is that of the process only if it is the main thread.
    """
    pid = fault.decoded.get("pid", fault.decoded.get("chosen_pid"))
    return pid if fault.kind in _KILLING_KINDS and isinstance(pid, int) else None


def words_about_scope(fault: Hardware) -> str:
    """Return the parts of an out-of-memory report from which the functions above tell what ran out."""
    matches = (pattern.search(fault.raw or "") for pattern in (LIMIT_CGROUP, _SOME_NUMA_NODES, _LIMIT, _NODE))
    return " ".join(match[0] for match in matches if match)
