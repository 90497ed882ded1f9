"""Uniting the copies of a reading. Two exports with different selections each have it with only their own jobs."""

from collections.abc import Iterable, Iterator

from spool.records.base import A
from spool.records.cgroup import Cgroups
from spool.records.gpu import Gpus
from spool.records.sonar import SampleAttributes


def united(records: Iterable[A]) -> Iterator[A]:
    """Yield one record for each time: the first, with the jobs that only the others have. They must be in order."""
    first: A | None = None
    for record in records:
        if first is not None and record.time == first.time:
            _add_jobs(first, record)
            continue
        if first is not None:
            yield first
        first = record
    if first is not None:
        yield first


def _add_jobs(first: object, copy: object) -> None:
    if isinstance(first, SampleAttributes) and isinstance(copy, SampleAttributes):
        known = {job.job for job in first.jobs if not job.epoch}
        first.jobs += [job for job in copy.jobs if job.job and not job.epoch and job.job not in known]
    elif isinstance(first, Cgroups) and isinstance(copy, Cgroups):
        known = {job.job_id for job in first.jobs}
        first.jobs += [job for job in copy.jobs if job.job_id not in known]
    elif isinstance(first, Gpus) and isinstance(copy, Gpus):
        jobs_by_device = {(device.index, device.uuid): device.jobs or () for device in copy.devices}
        for device in first.devices:
            known = {0, *(job.job_id for job in device.jobs or ())}
            if new := [job for job in jobs_by_device.get((device.index, device.uuid), ()) if job.job_id not in known]:
                device.jobs = [*(device.jobs or ()), *new]
