"""Pruning without losing readings that are not summarised."""

from collections.abc import Callable, Iterator

from collector.archive.reader import Archive
from collector.config.site import Site
from collector.service.unsent import unsent
from collector.summaries.derive import check_summaries, unsummarised_hours
from collector.summaries.revisions import BASELINE_KINDS, INPUT_KINDS
from spool.archive.prune import IsNeeded, Pruned, Retention, prune
from spool.archive.tree import hour_directory, list_directory
from spool.errors import BusyError, JobspoolError, explain
from spool.records.times import HOUR, hour_of
from spool.report import Report


def prune_summarised(site: Site, retention: Retention, report: Report, *, check_again: bool) -> list[Pruned]:
    """Prune, after making sure that the hours which keep their summaries have good ones. Raises BusyError."""
    archive = Archive.of(site, report.add_error)
    if hours := list(_hours_that_need_summaries(archive, retention)):
        try:
            check_summaries(archive, checked := Report(), hours, again=check_again)
            report.problems += checked.problems
        except BusyError:
            raise
        except (JobspoolError, OSError) as error:
            report.add_error(f"Cannot summarise the samples, so they are not pruned: {explain(error)}")
            return _prune(site, retention, archive.now, report, lambda: _is_reading)
    return _prune(site, retention, archive.now, report, lambda: _unsummarised(site))


def _is_reading(cluster: str, hour: int, kind: str) -> bool:
    return kind in INPUT_KINDS


def _prune(
    site: Site, retention: Retention, now: float, report: Report, unsummarised: Callable[[], IsNeeded]
) -> list[Pruned]:
    return prune(
        site.store, retention, now, report, dry_run=False, needed=lambda: unsent(site), unsummarised=unsummarised
    )


def _hours_that_need_summaries(archive: Archive, retention: Retention) -> Iterator[tuple[int, str]]:
    """Yield each hour and cluster that will lose readings because of their age, but will keep its summaries."""
    last_hour = hour_of(max(archive.now - min(map(retention.seconds_for, INPUT_KINDS)), 0))
    first_hour = hour_of(max(archive.now - retention.seconds_for("usage") - HOUR, 0))
    for cluster in archive.sealed_clusters():
        for hour in archive.sealed_hours(cluster, first_hour, last_hour):
            age_seconds = archive.now - (hour + 1) * HOUR
            names = list_directory(hour_directory(archive.store.archive.path, cluster, hour))
            kinds = INPUT_KINDS.intersection(name.partition(".")[0] for name in names)
            loses_readings = any(retention.is_too_old(kind, age_seconds) for kind in kinds)
            if loses_readings and not retention.is_too_old("usage", age_seconds):
                yield hour, cluster


def _unsummarised(site: Site) -> IsNeeded:
    """Return a function that says whether a summary still needs the records of a cluster, hour and type."""
    pending = unsummarised_hours(Archive.of(site, lambda _: None), with_damaged=True)  # summarising reports any damage

    def is_needed(cluster: str, hour: int, kind: str) -> bool:
        is_baseline = kind in BASELINE_KINDS and (hour + 1, cluster) in pending
        return is_baseline or (kind in INPUT_KINDS and (hour, cluster) in pending)

    return is_needed
