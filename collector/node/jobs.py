"""The jobs on this node, as the hooks, the job file and the last scan of the processes tell them."""

import time
from pathlib import Path

from collector.node.attribution import NodeJob
from collector.node.jobfile import read_job_file
from spool.records.hook import Hook
from spool.records.times import DAY


class NodeJobs:
    """Samplers' threads read it too, so its tables are replaced and never changed."""

    def __init__(self, job_file: Path | None) -> None:
        self.job_file = job_file
        self._from_file: list[NodeJob] = []
        #: With the time at which each is forgotten. A job whose epilog never came must go some time.
        self._hooked: dict[int, tuple[NodeJob, float]] = {}
        self._scanned: frozenset[int] = frozenset()

    def hear(self, hook: Hook) -> None:
        if hook.job_id and hook.job_id.isascii() and hook.job_id.isdigit():
            job = NodeJob(int(hook.job_id), hook.uid, hook.sluid)
            # An ended job still belongs to the sample that its epilog asks for.
            self._hooked = self._hooked | {
                job.job_id: (job, time.monotonic() + (DAY if hook.hook == "prolog" else 1.5))
            }

    def refresh(self) -> None:
        now = time.monotonic()
        self._from_file = [read_job_file(self.job_file)] if self.job_file else []
        self._hooked = {
            number: (job, now + DAY if number in self._scanned and until > now + 2 else until)
            for number, (job, until) in self._hooked.items()
            if until > now
        }

    def scanned(self, jobs: frozenset[int]) -> None:
        self._scanned = jobs

    def announced(self) -> list[NodeJob]:
        return [*(job for job, _ in self._hooked.values()), *self._from_file]

    def ids(self) -> list[int]:
        """`[0]` if there is a job file and no job."""
        ids = self._scanned | {job.job_id for job in self.announced()}
        return sorted(ids - {0} or ids)
