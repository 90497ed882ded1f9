"""The passes on their schedules, each in a thread of its own so that a hung source delays no other."""

import logging
import os
import queue
import signal
import threading
from collections.abc import Callable
from datetime import UTC, datetime

from apscheduler.executors.pool import ThreadPoolExecutor
from apscheduler.schedulers.background import BackgroundScheduler

from collector.config.site import Site
from collector.service.following import Following
from collector.service.passes import FOLLOWED, Passes
from collector.systemd import notify, watchdog_seconds
from spool.background import BackgroundCall
from spool.errors import JobspoolError, explain
from spool.mounts import HungMountError, check_mount, run_unless_hung
from spool.records.heartbeat import SourceResult

log = logging.getLogger(__name__)

_GOODBYE_SECONDS = 20
_MOUNT_CHECK_SECONDS = 5
#: They are made as needed. There must be one for each source that could hang.
_MOST_THREADS = 1000

Work = Callable[[], list[SourceResult]]


class Service:
    def __init__(self, site: Site, timezone: str | None) -> None:
        self._stop = threading.Event()
        self._passes = self._passes_of(site, timezone)
        self._scheduler = BackgroundScheduler(timezone=UTC, executors={"default": ThreadPoolExecutor(_MOST_THREADS)})
        self._deriving = threading.Lock()
        self._followings: dict[str, Following] = {}
        self._hung_roles: set[str] = set()

    def _passes_of(self, site: Site, timezone: str | None) -> Passes:
        return run_unless_hung([site.store.spool], lambda: Passes(site, stopping=self._stop.is_set, timezone=timezone))

    def start(self) -> None:
        self._scheduler.start()
        self._schedule()
        self._scheduler.add_job(
            self._check_mounts, "interval", seconds=_MOUNT_CHECK_SECONDS, id="mounts", misfire_grace_time=None
        )
        if seconds := watchdog_seconds():  # a hung source is for `status` to report, and no reason to be killed
            self._scheduler.add_job(notify, "interval", ["WATCHDOG=1"], seconds=seconds, misfire_grace_time=None)

    def reload(self) -> None:
        """Passes under way end with the old config."""
        try:
            self._passes = self._passes_of(self._passes.site.reloaded(), self._passes.timezone)
        except (JobspoolError, OSError) as error:
            log.error("the old config is kept: %s", explain(error))
            return
        self._schedule()
        log.info("reconfigured")

    def stop(self) -> None:
        """Passes end at their next safe point."""
        self._stop.set()
        self._scheduler.shutdown()
        self._beat([result for following in self._followings.values() for result in following.close()], None)

    def _check_mounts(self) -> None:
        """A pass that waits for a hung mount can log nothing itself. It goes on once the mount answers."""
        store = self._passes.site.store
        for directory in (store.spool, store.archive):
            try:
                check_mount(directory)
            except HungMountError as error:
                if directory.role not in self._hung_roles:
                    log.error("%s", error)
                self._hung_roles.add(directory.role)
            else:
                if directory.role in self._hung_roles:
                    log.info("%s answers again", directory.path)
                self._hung_roles.discard(directory.role)

    def _schedule(self) -> None:
        site = self._passes.site
        config = site.config
        self._every("merge", config.merge.interval, self._merge)
        self._every("slurm", config.slurm.interval, self._passes.poll if site.has_slurm else None)
        self._every("queue", min(config.slurm.interval, config.queue.interval or 60), self._passes.queue)
        for name in FOLLOWED:
            patterns = getattr(config.follow, name)
            self._every(name, config.follow.interval, self._following(name).scheduled if patterns else None)
        exchanges = {name: exchange.run for name, exchange in self._passes.exchanges(self._stop.is_set).items()}
        for name in {job.id for job in self._scheduler.get_jobs() if ":" in job.id} | exchanges.keys():
            self._every(name, config.merge.interval, exchanges.get(name))

    def _following(self, name: str) -> Following:
        if name not in self._followings:
            scan: Work = self._follow_logs if name == "logs" else lambda: self._passes.follow(name)
            self._followings[name] = Following(scan, lambda: self._passes.live_directories.get(name, set()), self._stop)
        return self._followings[name]

    def _every(self, name: str, seconds: float, work: Work | None) -> None:
        if work is not None:
            self._scheduler.add_job(
                lambda: self._beat(work(), float(seconds)),
                "interval",
                seconds=seconds,
                id=name,
                replace_existing=True,
                next_run_time=datetime.now(UTC),
                misfire_grace_time=None,
                coalesce=True,
            )
        elif self._scheduler.get_job(name):
            self._scheduler.remove_job(name)

    def _beat(self, results: list[SourceResult], interval_seconds: float | None) -> None:
        for result in results:
            result.interval_seconds = None if result.name == "prune" else result.interval_seconds or interval_seconds
        try:
            if results:
                self._passes.leave_heartbeat(results)
        except (JobspoolError, OSError) as error:
            log.error("no heartbeat could be left: %s", explain(error))

    def _merge(self) -> list[SourceResult]:
        passes = self._passes
        results = [*passes.ship(), *passes.merge(), *self._derive(), *passes.prune(), *passes.index()]
        results += passes.write_textfile()
        for result in results:
            if result.name == "merge" and result.records:
                log.info("sealed %d records, dropped %d duplicates", result.records, result.duplicates or 0)
        return results

    def _derive(self) -> list[SourceResult]:
        with self._deriving:
            return self._passes.derive()

    def _follow_logs(self) -> list[SourceResult]:
        results = self._passes.follow("logs")
        return results + self._derive() if any(result.records for result in results) else results


def serve(site: Site, timezone: str | None) -> None:
    """Run until SIGTERM or SIGINT. SIGHUP reads the config again."""
    logging.getLogger("apscheduler").setLevel(logging.ERROR)
    signals: queue.SimpleQueue[int] = queue.SimpleQueue()
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda number, _: signals.put(number))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGHUP])
    service = Service(site, timezone)
    log.info("collecting for %s into %s", site.cluster, site.store.archive.path)
    service.start()
    notify("READY=1", f"STATUS=collecting for {site.cluster}")
    while _next_signal(signals) == signal.SIGHUP:
        notify("RELOADING=1")
        service.reload()
        notify("READY=1")
    notify("STOPPING=1")
    try:
        BackgroundCall(service.stop).result(_GOODBYE_SECONDS)
    except TimeoutError:
        log.warning("stopped, leaving a pass that hangs; the next start takes it up")
        os._exit(0)  # Python would wait for its thread
    log.info("stopped")


def _next_signal(signals: queue.SimpleQueue[int]) -> int:
    while True:
        try:
            return signals.get(timeout=1)  # a signal that another thread caught is handled only when this one wakes
        except queue.Empty:
            continue
