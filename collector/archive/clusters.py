"""Which clusters have records, how recent those are, and which cluster a question is about."""

import math
from collections.abc import Collection, Iterator
from typing import Protocol

from collector.archive.reader import Archive
from collector.config.schema import Config
from spool.archive.sealed import SealedHour
from spool.errors import UsageError
from spool.hints import FileNameHint
from spool.query import Query
from spool.records.kinds import MODELS
from spool.records.times import DAY, HOUR, hour_of
from spool.records.usage import Usage

#: A collector writes these under its own cluster's name, even if it only receives other clusters' records.
_KINDS_WITH_CONTENT = frozenset(MODELS) - {"heartbeat", "notice"}


class HasOwnCluster(Protocol):
    config: Config
    own_cluster: str


def choose_cluster(archive: HasOwnCluster, candidates: Collection[str], subject: str) -> str:
    """Return the only candidate, or else this site's own cluster. `subject` is what they have, as in "a job 42"."""
    if len(candidates) == 1:
        return min(candidates)
    own = archive.config.full_cluster_name(archive.own_cluster)
    if own in candidates:
        return own
    raise UsageError(f"Several clusters have {subject}: {', '.join(sorted(candidates))}. Choose one with --cluster")


def has_content(archive: Archive, cluster: str) -> bool:
    """Return whether a cluster has any records besides heartbeats, notices and errors."""
    query = Query(_KINDS_WITH_CONTENT, archive.config.all_cluster_names(cluster))
    for name in query.clusters:
        for hour in archive.sealed_hours(name, newest_first=True):
            if archive.sealed_hour(name, hour).kinds() & _KINDS_WITH_CONTENT:
                return True
    return any(map(query.wants, archive.spooled(lambda _, hint: query.wants_file(hint))))


def newest_hours(archive: Archive) -> dict[str, int]:
    """Return each cluster's last hour with a record, up to now.

    A record that is over a day ahead has a wrong time, and counts only if its cluster has no other.

    Of the spool files with the same hint, only one is read, or there would be a read for each node. So if several
    clusters ship into one spool, all but one may be seen only as far as they are sealed.
    """
    current_hour = hour_of(archive.now)
    newest = {
        cluster: next(archive.sealed_hours(cluster, last=current_hour, newest_first=True), 0)
        for cluster in archive.sealed_clusters()
    }
    seen_hints: set[FileNameHint] = set()

    def wants_file(name: str, hint: FileNameHint | None) -> bool:
        """One spool file is enough for each hour and set of types."""
        if hint is None:
            return True
        is_first = hint not in seen_hints
        seen_hints.add(hint)
        return is_first

    far_ahead = {}
    for record in archive.spooled(wants_file):
        if record.seconds > archive.now + DAY:
            far_ahead[record.cluster] = current_hour
        else:
            hour = min(hour_of(record.seconds), current_hour)
            newest[record.cluster] = max(newest.get(record.cluster, 0), hour)
    return far_ahead | newest


def last_record_times(archive: Archive) -> dict[str, float]:
    """Return the time up to which each cluster has records, by full name. That is now for a live cluster."""
    times: dict[str, float] = {}
    for cluster, hour in newest_hours(archive).items():
        is_live = (hour + 2) * HOUR > archive.now
        last = archive.now if is_live else _last_record_time(archive, cluster, hour)
        name = archive.config.full_cluster_name(cluster)
        times[name] = max(times.get(name, 0), last)
    return times


def first_record_time(archive: Archive, cluster: str, hour: int) -> float:
    """Return the time of an hour's first sealed record, or infinity if it has none."""
    return min(_edge_times(archive, archive.sealed_hour(cluster, hour)), default=math.inf)


def _last_record_time(archive: Archive, cluster: str, hour: int) -> float:
    times = _edge_times(archive, archive.sealed_hour(cluster, hour))
    return max((time + 1 for time in times), default=(hour + 1) * HOUR)


def _edge_times(archive: Archive, sealed: SealedHour) -> Iterator[int]:
    """Yield times, rounded outwards, among which are those of the hour's first and last record, even if it is pruned.

    A summary's own time is the start of its hour, so it does not count.
    """
    for kind in sealed.kinds() - {"usage"}:
        for frame in (frame for _, part in sealed.parts(kind) for frame in part.frames):
            yield from (frame.first, frame.last)
    if sealed.pruned_kinds or sealed.kinds().isdisjoint({"sample", "cgroup"}):
        for usage in sealed_summaries(archive, sealed):
            for readings in (usage.sample_times, usage.cgroup_times):
                if readings and readings.times:
                    yield sealed.hour * HOUR + math.floor(readings.times[0])
                    yield sealed.hour * HOUR + math.ceil(readings.times[-1])


def sealed_summaries(archive: Archive, sealed: SealedHour) -> Iterator[Usage]:
    """Yield all revisions of an hour's sealed `usage` records."""
    stored = archive.stored_in(sealed, Query(frozenset({"usage"})))
    return filter(None, (archive.decode(record, Usage) for record in stored))
