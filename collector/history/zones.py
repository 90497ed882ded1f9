"""Noticing that a dump was read in the wrong time zone, which adds its jobs a second time."""

import logging

from collector.archive.reader import Archive
from collector.formatting import duration
from slurm.dumps.derived import last_known_time, with_derived_values
from spool.query import Query
from spool.records.event import Event, PolledJob
from spool.records.times import HOUR

log = logging.getLogger(__name__)

_MAX_SAMPLES = 16
_MAX_SHIFT_SECONDS = 14 * HOUR


class ZoneCheck:
    """Keeps a few jobs from all parts of an import, and looks for their copies in the archive."""

    def __init__(self) -> None:
        #: Each is a cluster, the name of the zone in which the job was read, and the job.
        self._samples: list[tuple[str, str, PolledJob]] = []
        self._count = 0
        self._stride = 1

    def add(self, cluster: str, zone: str, job: PolledJob) -> None:
        if self._count % self._stride == 0:
            self._samples.append((cluster, zone, job))
            if len(self._samples) > _MAX_SAMPLES:
                self._samples, self._stride = self._samples[::2], self._stride * 2
        self._count += 1

    def warn_of_copies(self, archive: Archive) -> None:
        for cluster, zone, job in self._samples:
            end = last_known_time(job)
            query = Query(
                clusters=archive.config.all_cluster_names(cluster),
                job=str(job.job_id),
                start=max(end - _MAX_SHIFT_SECONDS, 0),
                end=end + _MAX_SHIFT_SECONDS + 1,
            )
            for event in archive.records(query, Event):
                if event.job and event.zone != zone and (shift := _shift_seconds(job, event.job)):
                    log.warning(
                        "Job %s of %s is in the archive twice, %s apart. A dump was probably read in the wrong "
                        "time zone, and then its jobs count twice. This import used the zone %s",
                        job.job_id,
                        cluster,
                        duration(shift),
                        zone,
                    )
                    return


def _shift_seconds(job: PolledJob, other: PolledJob) -> int:
    """Return how far apart two rows are, if they look like one run in two zones. Otherwise return 0."""
    if other.step or other.job_id != job.job_id or (job.user and other.user and job.user != other.user):
        return 0
    if {job.submit, job.other_submit} & {other.submit, other.other_submit} - {None}:
        return 0
    job, other = with_derived_values(job), with_derived_values(other)
    if not (job.start and job.end and other.start and other.end):
        return 0
    shift = other.start - job.start
    return abs(shift) if shift == other.end - job.end and shift % (HOUR // 2) == 0 else 0
