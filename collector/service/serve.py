"""The passes on their schedules, each in a thread of its own so that a slow source delays no other."""

import logging
import signal
import threading
import time
from collections.abc import Callable
from datetime import UTC, datetime

from apscheduler.schedulers.background import BackgroundScheduler

from collector.config.site import Site
from collector.service.passes import Passes
from collector.service.watch import Watcher
from spool.errors import JobspoolError, explain
from spool.records.heartbeat import SourceResult

log = logging.getLogger(__name__)

_LEAST_PAUSE_SECONDS = 0.2


class Service:
    def __init__(self, site: Site, timezone: str | None) -> None:
        self._site = site
        self._stop = threading.Event()
        self._passes = Passes(site, stopping=self._stop.is_set, timezone=timezone)
        self._scheduler = BackgroundScheduler(timezone=UTC)
        self._watcher = Watcher()
        self._following = threading.Lock()
        self._deriving = threading.Lock()
        #: What early passes did, for the next scheduled pass's heartbeat.
        self._early: list[SourceResult] = []
        self._waker = threading.Thread(target=self._follow_changes, name="waker")

    def start(self) -> None:
        config = self._site.config
        self._every(config.merge.interval, lambda: [*self._passes.ship(), *self._passes.merge(), *self._derive()])
        if self._site.has_slurm:
            self._every(config.slurm.interval, self._passes.poll)
        if config.follow.logs or config.follow.sonar:
            self._every(config.follow.interval, self._scheduled_follow)
        self._scheduler.start()
        self._waker.start()

    def stop(self) -> None:
        """Passes end at their next safe point."""
        self._stop.set()
        self._watcher.changed.set()
        self._scheduler.shutdown()
        self._waker.join()
        self._watcher.stop()
        if self._early:
            self._beat(self._early, None)

    def _every(self, seconds: float, work: Callable[[], list[SourceResult]]) -> None:
        self._scheduler.add_job(
            lambda: self._beat(work(), float(seconds)),
            "interval",
            seconds=seconds,
            next_run_time=datetime.now(UTC),
            misfire_grace_time=None,
            coalesce=True,
        )

    def _beat(self, results: list[SourceResult], interval_seconds: float | None) -> None:
        for result in results:
            result.interval_seconds = interval_seconds
        try:
            self._passes.leave_heartbeat(results)
        except (JobspoolError, OSError) as error:
            log.error("no heartbeat could be left: %s", explain(error))

    def _derive(self) -> list[SourceResult]:
        with self._deriving:
            return self._passes.derive()

    def _follow(self) -> None:
        results = self._passes.follow()
        self._watcher.watch(set().union(*self._passes.live_folders.values()))
        if any(result.name == "logs" and result.records for result in results):
            results += self._derive()
        earlier = {result.name: result for result in self._early}
        for result in results:
            if before := earlier.get(result.name):
                result.records = (result.records or 0) + (before.records or 0)
                result.rejected = (result.rejected or 0) + (before.rejected or 0) or None
        self._early = list((earlier | {result.name: result for result in results}).values())

    def _scheduled_follow(self) -> list[SourceResult]:
        with self._following:
            self._follow()
            results, self._early = self._early, []
        return results

    def _follow_changes(self) -> None:
        while self._watcher.changed.wait() and not self._stop.is_set():
            self._watcher.changed.clear()
            started = time.monotonic()
            with self._following:
                self._follow()
            # However busy the files are, early passes take at most a fifth of the time.
            if self._stop.wait(max(_LEAST_PAUSE_SECONDS, 4 * (time.monotonic() - started))):
                return


def serve(site: Site, timezone: str | None) -> None:
    """Run until SIGTERM or SIGINT."""
    logging.getLogger("apscheduler").setLevel(logging.ERROR)
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
    log.info("collecting for %s into %s", site.cluster, site.store.archive.path)
    service = Service(site, timezone)
    service.start()
    while not stop.wait(1):
        pass
    service.stop()
    log.info("stopped")
