"""Shipping the outbox so that a spool that hangs holds up nothing else."""

import time
import zlib
from collections.abc import Callable

from collector.config.site import Site
from collector.node.hook_drafts import recover_hook_drafts
from spool.background import BackgroundCall
from spool.errors import JobspoolError, explain
from spool.report import Report
from spool.ship import ship


def share_of(node: str) -> float:
    """A node's own place, from 0 to 1, in any stretch of time over which the nodes spread out."""
    return zlib.crc32(node.encode()) / 2**32


def ship_outbox(site: Site, hold_back: Callable[[str], bool] | None = None) -> Report:
    """Move the outbox's files to the spool, and what killed hooks have left there."""
    report = ship(site.store, site.node, hold_back)
    if not report.problems:
        try:
            recover_hook_drafts(site.store, site.cluster, site.node)
        except (OSError, JobspoolError) as error:
            report.add_error(f"the hooks' drafts stay in the outbox for now: {explain(error)}")
    return report


class Shipper:
    def __init__(self, site: Site, hold_back: Callable[[str], bool] | None = None) -> None:
        self._ship = lambda: ship_outbox(site, hold_back)
        self._call: BackgroundCall[Report] | None = None
        self._started = 0.0
        self._shipped = 0
        self._clock_offset: float | None = None
        self._problems: list[str] = []

    def start(self) -> bool:
        """False if the last shipment is still under way."""
        self._collect(0)
        if self._call is not None:
            return False
        self._call, self._started = BackgroundCall(self._ship), time.monotonic()
        return True

    def _collect(self, wait_seconds: float) -> None:
        try:
            report = self._call.result(wait_seconds) if self._call else None
        except TimeoutError:
            return
        if report is not None:
            self._call, self._problems = None, report.problems
            self._shipped += report.records
            self._clock_offset = report.clock_offset or self._clock_offset

    def report(self, patience_seconds: float, wait: bool = False) -> Report:
        """What was shipped since the last report, and what is wrong now."""
        self._collect(patience_seconds if wait else 0)
        report = Report(records=self._shipped, problems=list(self._problems), clock_offset=self._clock_offset)
        self._shipped = 0
        waited = time.monotonic() - self._started
        if self._call is not None and waited >= patience_seconds:
            report.add_error(f"the spool has not answered for {waited:.0f} s; the outbox keeps its files")
        return report
