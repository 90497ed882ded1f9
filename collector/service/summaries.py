"""Bringing the summaries and the query tables up to date."""

import math

from collector.archive.reader import Archive
from collector.config.site import Site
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


def update_all(site: Site) -> list[Report]:
    """Update the summaries and everything that is built from them. This waits for a collector that is doing so."""
    with waiting_for_locks():
        return [summarise(site), update_index(site.store)]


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
    is_pending = unsummarised_hours(Archive.of(site, lambda _: None))  # summarising reports any damage

    def is_needed(cluster: str, hour: int, kind: str) -> bool:
        is_baseline = kind in BASELINE_KINDS and is_pending(cluster, hour + 1)
        return is_baseline or (kind in INPUT_KINDS and is_pending(cluster, hour))

    return is_needed
