"""Importing files, and giving the jobs of dumps their lifecycles at once.

The collector would do that later, and only for its own cluster.
"""

import logging
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import BinaryIO

from collector.config.site import Site
from collector.history.dumps import DumpReader
from collector.history.events_by_job import EventsByJob
from collector.history.new_jobs import seal_with_new_lifecycles
from collector.lifecycle.clock import clock_of
from collector.lifecycle.derive import derive
from spool.control import waiting_for_locks
from spool.errors import JobspoolError, explain
from spool.merge.importing import import_records
from spool.merge.merge import merge
from spool.merge.sealer import Sealer, SealError
from spool.report import MergeReport, Report

log = logging.getLogger(__name__)

#: The archive is locked during this wait. If the ledger stays busy, the events are sealed without their lifecycles.
_LEDGER_WAIT_SECONDS = 30


def import_files(
    site: Site, inputs: Iterable[Path | BinaryIO], timezone: str | None, columns: Sequence[str], workers: int
) -> tuple[MergeReport, list[Report]]:
    """Import records and dumps. Return the report on those, and the reports on the lifecycles."""
    with EventsByJob(site.store) as events:
        dumps = DumpReader(site, timezone, columns, events)
        reports: list[Report] = []

        def add_new_lifecycles(sealer: Sealer) -> None:
            if len(dumps.clusters) == 1:
                (cluster,) = dumps.clusters
                reports.append(_seal_with_new_lifecycles(site, cluster, sealer, events))

        report = import_records(
            site.store,
            site.cluster,
            time.time(),
            inputs,
            workers=workers,
            foreign=dumps,
            finish_foreign=add_new_lifecycles,
        )
    if reports:  # Count only what the files had.
        report.records -= report.records_by_kind["lifecycle"]
    dumps.log_notes()
    return report, reports + _archive_remaining_lifecycles(site, dumps.clusters)


def _seal_with_new_lifecycles(site: Site, cluster: str, sealer: Sealer, events: EventsByJob) -> Report:
    try:
        with waiting_for_locks(_LEDGER_WAIT_SECONDS):
            return seal_with_new_lifecycles(site.store, cluster, time.time(), sealer, events)
    except SealError:
        raise
    except (JobspoolError, OSError) as error:  # A problem in state/ must not keep the events out of the archive.
        log.info("The lifecycles will be derived after the events are archived: %s", explain(error))
        return Report()


def _archive_remaining_lifecycles(site: Site, clusters: Iterable[str]) -> list[Report]:
    """Derive the new lifecycles of these clusters, and seal those that are due."""
    with waiting_for_locks():
        reports = [derive(site.store, cluster, time.time(), clock_of(site, None)) for cluster in sorted(clusters)]
        has_backlog = any(report.records for report in reports)
        while has_backlog:
            reports.append(merge(site.store, site.cluster, time.time(), grace_seconds=site.config.merge.grace))
            has_backlog = reports[-1].has_backlog and reports[-1].records > 0
    return reports
