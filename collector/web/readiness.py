"""Refusing the pages that would compute a large archive's jobs in the server, which can take all of its memory."""

import itertools
import math
from collections.abc import Iterator

from collector.archive.reader import Archive
from collector.jobs.tables.reader import Tables
from spool.query import Query
from spool.records.times import DAY, hour_of

_MAX_RECORDS_TO_COMPUTE = 50_000
_KINDS = ("lifecycle", "usage")


def lacks_needed_tables(archive: Archive) -> bool:
    """Return whether the query tables are missing or over a day out of date, and that leaves much to compute."""
    tables = Tables.open(archive, Query(start=archive.now))
    outdated_from = tables.outdated_from if tables else 0
    if outdated_from == math.inf:
        return False
    last = archive.now - DAY if tables else archive.now
    counts = _record_counts(archive, hour_of(outdated_from), hour_of(last))
    return any(total > _MAX_RECORDS_TO_COMPUTE for total in itertools.accumulate(counts))


def _record_counts(archive: Archive, first_hour: int, last_hour: int) -> Iterator[int]:
    for cluster in archive.sealed_clusters():
        for hour in archive.sealed_hours(cluster, first_hour, last_hour, newest_first=True):
            sealed = archive.sealed_hour(cluster, hour)
            yield sum(committed.part.records for kind in _KINDS for committed in sealed.parts(kind))
