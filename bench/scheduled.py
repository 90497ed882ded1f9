"""Generated nodes whose jobs also have `lifecycle` records, as a scheduler would give them."""

from collections.abc import Iterator

from bench.generate import INTERVAL, Node
from spool.records.lifecycle import Lifecycle, LifecycleEvent
from spool.records.record import make_record
from spool.records.sonar import SampleJob
from spool.records.times import moment


class ScheduledNode:
    """Its jobs get new IDs, so that no two nodes use the same, and their CPU time starts at zero."""

    def __init__(self, number: int) -> None:
        self._node = Node(number, 1)
        self.name = self._node.name
        self._next_id = 10**7 + 1000 * number
        #: The jobs that are running, each with its start.
        self._running: dict[int, tuple[SampleJob, int]] = {}

    def records(self, seconds: int) -> tuple[bytes, list[bytes]]:
        """Return the sample of one time, and the lifecycles of the jobs that have started or ended before it."""
        self._node.replace_some_jobs()
        lifecycles = list(self._changes(seconds - INTERVAL))
        return self._node.sample_of_present_jobs(seconds), lifecycles

    def _changes(self, seconds: int) -> Iterator[bytes]:
        present = {job.job for job in self._node.jobs}
        for job_id in self._running.keys() - present:
            yield self._lifecycle(*self._running.pop(job_id), end=seconds)
        for job in self._node.jobs:
            if job.job not in self._running:
                job.job = self._next_id = self._next_id + 1
                for process in job.processes:
                    process.cpu_time = 0
                self._running[job.job] = job, seconds
                yield self._lifecycle(job, seconds, end=None)

    def _lifecycle(self, job: SampleJob, start: int, end: int | None) -> bytes:
        times = {"SUBMITTED": start - 30, "RUNNING": start} | ({"COMPLETED": end} if end else {})
        lifecycle = Lifecycle(
            moment(end or start),
            "bench",
            id=str(job.job),
            revision=len(times),
            source="slurm",
            name=job.processes[-1].cmd,
            job_id=str(job.job),
            attempt=1,
            user=job.user,
            account=f"account{int(job.user.removeprefix('user')) % 40}",
            site="normal",
            outcome="succeeded" if end else "running",
            state="COMPLETED" if end else "RUNNING",
            submit_time=moment(start - 30),
            start_time=moment(start),
            end_time=moment(end) if end else None,
            run_seconds=end - start if end else None,
            hosts=[self.name],
            allocated_resources="cpu=16,mem=200G" + (",gres/gpu=1" if job.processes[1].gpus else ""),
            events=[LifecycleEvent(moment(time), name) for name, time in times.items()],
        )
        return make_record(lifecycle).line + b"\n"
