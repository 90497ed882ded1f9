"""Counting the out-of-memory events of a job.

In cgroup v2, the job's own counters normally include its steps. In cgroup v1, before Linux 5.2, and with the mount
option `memory_localevents`, an event is counted only in the cgroup in which it happened. That is usually a task's,
and Slurm removes it when the step ends.
"""

import os
from collections.abc import Iterable
from typing import NamedTuple

from collector.node.cgroup.files import named_number, read_file, subdirectories
from collector.node.cgroup.locate import UNIFIED, JobLocation


class OomCounts(NamedTuple):
    kills: int | None = None
    #: cgroup v1 does not count these. Its `failcnt` also rises when the kernel only drops cached files.
    limit_ooms: int | None = None


class OomCounter:
    """Counts the events of one job's cgroup, and remembers those of steps that have ended."""

    def __init__(self, location: JobLocation, v2_events_are_local: bool) -> None:
        self._path = location.paths.get(UNIFIED) or location.paths.get("memory")
        self._version = location.version
        self._file_name = "memory.events" if location.version == 2 else "memory.oom_control"
        self._must_add_steps = location.version == 1 or v2_events_are_local
        # The kernels that include the steps also have a second file that does not.
        self._must_add_steps |= not os.path.exists(f"{self._path}/memory.events.local")
        #: The last counts of each cgroup that had an event, by its path and inode number.
        self._counts_by_cgroup: dict[tuple[str, int], OomCounts] = {}
        self._steps_were_read = False

    def read(self, node_had_kills: bool) -> OomCounts:
        """Return the job's counts. A job can have hundreds of tasks, so they are read again only after a kill."""
        if self._path is None:
            return OomCounts()
        own = self._read_cgroup(self._path)
        # In cgroup v2 no process is in the job's cgroup itself, so a kill that is counted there came from a step.
        includes_steps = self._version == 2 and bool(own.kills)
        if includes_steps or not self._must_add_steps:
            return own
        if node_had_kills or not self._steps_were_read:
            self._read_steps(self._path)
            self._steps_were_read = True
        steps = self._counts_by_cgroup.values()
        return OomCounts(
            kills=_total(own.kills, (step.kills for step in steps)),
            limit_ooms=_total(own.limit_ooms, (step.limit_ooms for step in steps)),
        )

    def _read_cgroup(self, path: str) -> OomCounts:
        text = read_file(f"{path}/{self._file_name}")
        return OomCounts(kills=named_number(text, b"oom_kill"), limit_ooms=named_number(text, b"oom"))

    def _read_steps(self, job_path: str) -> None:
        pending = subdirectories(job_path)
        while pending:
            entry = pending.pop()
            counts = self._read_cgroup(entry.path)
            if any(counts):
                self._counts_by_cgroup[entry.path, entry.inode()] = counts
            pending += subdirectories(entry.path)


def _total(own: int | None, of_steps: Iterable[int | None]) -> int | None:
    """Add the steps' counts to the job's own. If the job has no such counter, the kernel has none."""
    return None if own is None else own + sum(count or 0 for count in of_steps)
