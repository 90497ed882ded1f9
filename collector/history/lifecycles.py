"""Giving imported jobs their lifecycles at once. The collector would do that later, and only for its own cluster."""

import time
from collections.abc import Iterable

from collector.config.site import Site
from collector.lifecycle.clock import clock_of
from collector.lifecycle.derive import derive
from spool.control import waiting_for_locks
from spool.merge.merge import merge
from spool.report import Report


def archive_lifecycles(site: Site, clusters: Iterable[str]) -> list[Report]:
    """Derive the new lifecycles of these clusters, and seal those that are due."""
    with waiting_for_locks():
        reports = [derive(site.store, cluster, time.time(), clock_of(site, None)) for cluster in sorted(clusters)]
        has_backlog = any(report.records for report in reports)
        while has_backlog:
            reports.append(merge(site.store, site.cluster, time.time(), grace_seconds=site.config.merge.grace))
            has_backlog = reports[-1].has_backlog and reports[-1].records > 0
    return reports
