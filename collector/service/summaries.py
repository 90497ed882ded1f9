"""Bringing the summaries and the query tables up to date."""

from collector.archive.digest_writer import update_digests
from collector.archive.reader import Archive
from collector.cluster.hour_overview import OVERVIEW
from collector.cluster.prepared import write_prepared
from collector.config.site import Site
from collector.health.hour_history import HISTORY
from collector.jobs.computing_limit import TooMuchToComputeError
from collector.jobs.tables.update import update_tables
from collector.nodes.hour_changes import NODE_CHANGES
from collector.summaries.derive import unsummarised_hours, update_summaries
from spool.control import waiting_for_locks
from spool.index import update_index
from spool.report import Report


def summarise(site: Site) -> Report:
    """Summarise the sealed hours that need it. Raises BusyError."""
    report = Report()
    return update_summaries(Archive.of(site, report.add_error), report)


def refresh_tables(site: Site, *, in_any_case: bool) -> Report:
    """Update the query tables, unless that is expensive and was done recently. Raises BusyError."""
    report = Report()
    return update_tables(Archive.of(site, report.add_error), report, in_any_case=in_any_case)


def refresh_digests(site: Site) -> Report:
    """Update the cache of `report`, `coverage` and `nodes`, for the hours that are summarised. Raises BusyError."""
    report = Report()
    archive = Archive.of(site, report.add_error)
    pending = unsummarised_hours(archive)
    kinds = HISTORY, OVERVIEW, NODE_CHANGES
    return update_digests(archive, kinds, lambda cluster, hour: (hour, cluster) in pending, report)


def prepare_pages(site: Site, *, in_any_case: bool) -> Report:
    """Prepare the figures of the web view's main pages, if they are due. Raises BusyError."""
    try:
        write_prepared(Archive.of(site), site.zone, in_any_case=in_any_case)
    except TooMuchToComputeError:
        return Report(note="waiting for the query tables")
    return Report()


def update_all(site: Site) -> list[Report]:
    """Update the summaries and everything that is built from them. This waits for a collector that is doing so."""
    with waiting_for_locks():
        return [
            summarise(site),
            update_index(site.store),
            refresh_tables(site, in_any_case=True),
            refresh_digests(site),
            prepare_pages(site, in_any_case=True),
        ]
