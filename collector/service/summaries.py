"""Bringing the summaries and the query tables up to date."""

import math

from collector.archive.digest_writer import update_digests
from collector.archive.reader import Archive
from collector.cluster.hour_overview import OVERVIEW
from collector.config.site import Site
from collector.health.hour_history import HISTORY
from collector.jobs.tables.update import update_tables
from collector.summaries.derive import unsummarised_hours, update_summaries
from collector.summaries.revisions import BASELINE_KINDS, INPUT_KINDS
from spool.archive.prune import IsNeeded, Retention
from spool.control import waiting_for_locks
from spool.errors import JobspoolError, explain
from spool.index import update_index
from spool.records.times import HOUR
from spool.report import Report


def summarise(site: Site, before: float = math.inf) -> Report:
    """Summarise the sealed hours that need it. Raises BusyError."""
    report = Report()
    return update_summaries(Archive.of(site, report.add_error), report, before)


def refresh_tables(site: Site, *, in_any_case: bool) -> Report:
    """Update the query tables, unless that is expensive and was done recently. Raises BusyError."""
    report = Report()
    return update_tables(Archive.of(site, report.add_error), report, in_any_case=in_any_case)


def refresh_digests(site: Site) -> Report:
    """Update the cache of `report` and `coverage`, for the hours that are summarised. Raises BusyError."""
    report = Report()
    archive = Archive.of(site, report.add_error)
    pending = unsummarised_hours(archive)
    return update_digests(archive, (HISTORY, OVERVIEW), lambda cluster, hour: (hour, cluster) in pending, report)


def update_all(site: Site) -> list[Report]:
    """Update the summaries and everything that is built from them. This waits for a collector that is doing so."""
    with waiting_for_locks():
        return [
            summarise(site),
            update_index(site.store),
            refresh_tables(site, in_any_case=True),
            refresh_digests(site),
        ]


def summarise_before_pruning(site: Site, retention: Retention, now: float, report: Report) -> None:
    """Summarise the hours that will lose records but keep their summaries. If that fails, they are not pruned."""
    shortest_seconds = min(map(retention.seconds_for, INPUT_KINDS))
    if shortest_seconds < retention.seconds_for("usage"):
        try:
            report.problems += summarise(site, before=now - shortest_seconds + HOUR).problems
        except (JobspoolError, OSError) as error:
            report.add_error(f"Cannot summarise the samples: {explain(error)}")


def unsummarised(site: Site) -> IsNeeded:
    """Return a function that says whether a summary still needs the records of a cluster, hour and type."""
    pending = unsummarised_hours(Archive.of(site, lambda _: None))  # summarising reports any damage

    def is_needed(cluster: str, hour: int, kind: str) -> bool:
        is_baseline = kind in BASELINE_KINDS and (hour + 1, cluster) in pending
        return is_baseline or (kind in INPUT_KINDS and (hour, cluster) in pending)

    return is_needed
