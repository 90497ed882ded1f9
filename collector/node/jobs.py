"""The jobs on this node, according to the hooks, the job file and the last process scan."""

import time
from pathlib import Path
from typing import NamedTuple

from collector.node.attribution import NodeJob
from collector.node.jobfile import read_job_file
from spool.records.hook import Hook
from spool.records.times import DAY

#: A job expires this long after its prolog or its last process was seen, in case its epilog never comes.
_RUNNING_JOB_SECONDS = DAY
#: An ended job is kept this long, so that it is still in the sample that its epilog triggers.
_ENDED_JOB_SECONDS = 1.5
#: A job that expires within this time has ended, so finding its processes does not extend it.
_MIN_SECONDS_LEFT_TO_EXTEND = 2


class _HookJob(NamedTuple):
    job: NodeJob
    #: On the monotonic clock.
    expires_at: float


class NodeJobs:
    """The current jobs. Sampler threads read the collections too, so they are replaced and never changed in place."""

    def __init__(self, job_file: Path | None) -> None:
        self.job_file = job_file
        self._from_file: list[NodeJob] = []
        self._from_hooks: dict[int, _HookJob] = {}
        self._ids_with_processes: frozenset[int] = frozenset()

    def add_hook(self, hook: Hook) -> None:
        """Note that a job has started (a prolog) or ended (an epilog)."""
        if hook.job_id and hook.job_id.isascii() and hook.job_id.isdigit():
            job = NodeJob(int(hook.job_id), hook.uid, hook.sluid)
            keep_seconds = _RUNNING_JOB_SECONDS if hook.hook == "prolog" else _ENDED_JOB_SECONDS
            self._from_hooks = self._from_hooks | {job.job_id: _HookJob(job, time.monotonic() + keep_seconds)}

    def refresh(self) -> None:
        """Read the job file again, remove expired jobs, and extend the jobs that still have processes."""
        now = time.monotonic()
        self._from_file = [read_job_file(self.job_file)] if self.job_file else []
        current = {}
        for job_id, entry in self._from_hooks.items():
            if job_id in self._ids_with_processes and entry.expires_at > now + _MIN_SECONDS_LEFT_TO_EXTEND:
                current[job_id] = _HookJob(entry.job, now + _RUNNING_JOB_SECONDS)
            elif entry.expires_at > now:
                current[job_id] = entry
        self._from_hooks = current

    def set_jobs_with_processes(self, job_ids: frozenset[int]) -> None:
        self._ids_with_processes = job_ids

    def known_jobs(self) -> list[NodeJob]:
        """Return the jobs that the hooks and the job file have named."""
        return [entry.job for entry in self._from_hooks.values()] + self._from_file

    def ids(self) -> list[int]:
        """Return the ids of all jobs, sorted. The result is `[0]` if there is a job file but no job."""
        ids = self._ids_with_processes | {job.job_id for job in self.known_jobs()}
        real_ids = ids - {0}
        return sorted(real_ids or ids)
