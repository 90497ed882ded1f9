"""Refusing to compute the jobs of a large archive without the query tables, which can take gigabytes."""

from collections.abc import Iterable

from collector.archive.reader import Archive
from spool.archive.sealed import SealedHour
from spool.errors import JobspoolError
from spool.query import Query

#: The limit for a server, and for the task that prepares its pages.
MAX_RECORDS = 50_000
#: The limit for an answer that can do without the rows. These take about a second.
FEW_RECORDS = 2000
#: This many readings count as one record.
_READINGS_PER_RECORD = 10


class TooMuchToComputeError(JobspoolError):
    def __init__(self) -> None:
        super().__init__(
            "The query tables are missing, damaged or behind the archive, and there are too many jobs to list without "
            "them. Wait for the collector, or run `jobspool summarise`. A job can still be found by its ID"
        )


def check_limit(archive: Archive, query: Query, first_hour: int, last_hour: int) -> None:
    """Raise TooMuchToComputeError if the query needs more records of these hours than the reader's limit."""
    if archive.max_records_to_compute is None:
        return
    count = 0.0
    for cluster in filter(query.wants_cluster, archive.sealed_clusters()):
        for hour in archive.sealed_hours(cluster, first_hour, last_hour, newest_first=True):
            sealed = archive.sealed_hour(cluster, hour)
            count += _count(sealed, ["lifecycle", "jobs"])  # these can be later than their jobs
            if hour <= query.last_hour:
                count += _count(sealed, ["usage"]) or _count(sealed, ["sample", "cgroup"]) / _READINGS_PER_RECORD
            if count > archive.max_records_to_compute:
                raise TooMuchToComputeError


def _count(sealed: SealedHour, kinds: Iterable[str]) -> int:
    return sum(part.records for kind in kinds for _, part in sealed.parts(kind))
