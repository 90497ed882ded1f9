"""Refusing to compute the jobs of a large archive without the query tables, which can take gigabytes."""

from collector.archive.reader import Archive
from spool.errors import JobspoolError

#: The limit for a server, and for an answer that can do without the rows.
MAX_RECORDS = 50_000
_KINDS = ("lifecycle", "usage")


class TooMuchToComputeError(JobspoolError):
    def __init__(self) -> None:
        super().__init__(
            "The query tables are missing, damaged or behind the archive, and there are too many jobs to list without "
            "them. Wait for the collector, or run `jobspool summarise`. A job can still be found by its ID"
        )


def check_limit(archive: Archive, clusters: list[str], first_hour: int, last_hour: int) -> None:
    """Raise TooMuchToComputeError if the hours have more records than the reader's limit."""
    if archive.max_records_to_compute is None:
        return
    count = 0
    for cluster in clusters:
        for hour in archive.sealed_hours(cluster, first_hour, last_hour, newest_first=True):
            sealed = archive.sealed_hour(cluster, hour)
            count += sum(part.records for kind in _KINDS for _, part in sealed.parts(kind))
            if count > archive.max_records_to_compute:
                raise TooMuchToComputeError
