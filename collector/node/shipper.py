"""Shipping the outbox to the spool on a background thread, so that a hung spool blocks nothing else."""

import time
import zlib
from collections.abc import Callable

from collector.config.site import Site
from collector.node.hook_drafts import recover_hook_drafts
from spool.background import BackgroundCall
from spool.errors import JobspoolError, explain
from spool.report import Report
from spool.ship import ship


def delay_fraction(node: str) -> float:
    """Return a fixed number from 0 to 1 for this node name. It spreads the nodes' shipping times over a period."""
    return zlib.crc32(node.encode()) / 2**32


def ship_outbox(site: Site, hold_back: Callable[[str], bool] | None = None) -> Report:
    """Move the outbox's files to the spool, except those that `hold_back` selects. Then recover the hook's drafts."""
    report = ship(site.store, site.node, hold_back)
    if not report.problems:
        try:
            recover_hook_drafts(site.store, site.cluster, site.node)
        except (OSError, JobspoolError) as error:
            report.add_error(f"Cannot recover unfinished hook records, so they stay in the outbox: {explain(error)}")
    return report


class Shipper:
    """Runs at most one shipment at a time, and sums up the results."""

    def __init__(self, site: Site, hold_back: Callable[[str], bool] | None = None) -> None:
        self._ship = lambda: ship_outbox(site, hold_back)
        self._running: BackgroundCall[Report] | None = None
        self._started_at = 0.0
        self._shipped_records = 0
        self._clock_offset_seconds: float | None = None
        self._problems: list[str] = []

    def start(self) -> bool:
        """Start a shipment. Return False if the previous one is still running."""
        self._collect_result(wait_seconds=0)
        if self._running is not None:
            return False
        self._running = BackgroundCall(self._ship)
        self._started_at = time.monotonic()
        return True

    def _collect_result(self, wait_seconds: float) -> None:
        if self._running is None:
            return
        try:
            report = self._running.result(wait_seconds)
        except TimeoutError:
            return
        self._running = None
        self._problems = report.problems
        self._shipped_records += report.records
        self._clock_offset_seconds = report.clock_offset or self._clock_offset_seconds

    def report(self, timeout_seconds: float, wait: bool = False) -> Report:
        """Return the number of records shipped since the last call, and the current problems.

        A shipment that has run for `timeout_seconds` is a problem. With `wait`, first wait that long for it to end.
        """
        self._collect_result(timeout_seconds if wait else 0)
        report = Report(
            records=self._shipped_records, problems=list(self._problems), clock_offset=self._clock_offset_seconds
        )
        self._shipped_records = 0
        elapsed_seconds = time.monotonic() - self._started_at
        if self._running is not None and elapsed_seconds >= timeout_seconds:
            report.add_error(
                f"The spool has not responded for {elapsed_seconds:.0f} s, so the records stay in the outbox. "
                "Check the spool's mount"
            )
        return report
