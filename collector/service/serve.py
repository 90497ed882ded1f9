"""The collector's tasks on schedules. Each source has its own thread, so one that hangs delays no other."""

import logging
import os
import queue
import signal
import threading
from collections.abc import Callable
from contextlib import nullcontext
from datetime import UTC, datetime
from functools import partial

from apscheduler.executors.pool import ThreadPoolExecutor
from apscheduler.schedulers.background import BackgroundScheduler

from collector.config.site import Site
from collector.service.following import FileFollower
from collector.service.results import log_archived, write_heartbeat
from collector.service.tasks import Stage, Task, tasks_of
from collector.service.work import TaskRunner
from collector.systemd import notify, watchdog_seconds
from spool.background import BackgroundCall
from spool.control import stop_when
from spool.errors import JobspoolError, explain
from spool.mounts import HungMountError, check_mount, run_unless_hung
from spool.records.heartbeat import SourceResult

log = logging.getLogger(__name__)

_SHUTDOWN_SECONDS = 20
_MOUNT_CHECK_SECONDS = 5
#: Threads are started as needed. There must be one for each source that could hang.
_MAX_THREADS = 1000

_Job = Callable[[], list[SourceResult]]


class Service:
    def __init__(self, site: Site, timezone: str | None) -> None:
        self._stop = threading.Event()
        self._scheduler = BackgroundScheduler(timezone=UTC, executors={"default": ThreadPoolExecutor(_MAX_THREADS)})
        self._scheduled_names: set[str] = set()
        #: Lifecycles are derived after each merge and after new log entries. One waits for the other.
        self._lifecycle_lock = threading.Lock()
        self._followings: dict[str, FileFollower] = {}
        self._summarising: BackgroundCall[None] | None = None
        self._hung_roles: set[str] = set()
        self._configure(site, timezone)

    def _configure(self, site: Site, timezone: str | None) -> None:
        self._work = run_unless_hung([site.store.spool], lambda: TaskRunner(site, log_timezone=timezone))
        self._tasks = {task.name: task for task in tasks_of(self._work)}

    def start(self) -> None:
        self._scheduler.start()
        self._schedule()
        self._scheduler.add_job(
            self._check_mounts, "interval", seconds=_MOUNT_CHECK_SECONDS, id="mounts", misfire_grace_time=None
        )
        if seconds := watchdog_seconds():  # a hung source is for `status` to report, and no reason to be killed
            self._scheduler.add_job(notify, "interval", ["WATCHDOG=1"], seconds=seconds, misfire_grace_time=None)

    def reload(self) -> None:
        """Read the config again. Tasks that are running finish with the old one."""
        try:
            self._configure(self._work.site.reloaded(), self._work.log_timezone)
        except (JobspoolError, OSError) as error:
            log.error("Reload failed, so the previous config stays in use: %s", explain(error))
            return
        self._schedule()
        log.info("Reloaded the config")

    def stop(self) -> None:
        """Stop each task at its next safe point, and wait for that."""
        self._stop.set()
        self._scheduler.shutdown()
        if self._summarising:
            self._summarising.result(None)
        unreported = [result for following in self._followings.values() for result in following.close()]
        self._write_heartbeat(unreported, None)

    def _check_mounts(self) -> None:
        """Log when a mount hangs or recovers. A task that waits for the mount cannot log that itself."""
        store = self._work.site.store
        for directory in (store.spool, store.archive):
            try:
                check_mount(directory)
            except HungMountError as error:
                if directory.role not in self._hung_roles:
                    log.error("%s", error)
                self._hung_roles.add(directory.role)
            else:
                if directory.role in self._hung_roles:
                    log.info("%s is responding again", directory.path)
                self._hung_roles.discard(directory.role)

    def _schedule(self) -> None:
        """Schedule the current tasks, and remove those that the config no longer has."""
        old_names, self._scheduled_names = self._scheduled_names, set()
        self._add_job("merge", self._work.site.config.merge.interval, self._run_merge_tasks)
        for task in self._tasks.values():
            if task.interval_seconds is None:
                continue
            job = self._following(task.name).scheduled if task.stage is Stage.FOLLOW else partial(self._run, task)
            self._add_job(task.name, task.interval_seconds, job)
        for name in old_names - self._scheduled_names:
            self._scheduler.remove_job(name)

    def _add_job(self, name: str, seconds: float, job: _Job) -> None:
        self._scheduled_names.add(name)
        self._scheduler.add_job(
            lambda: self._write_heartbeat(job(), float(seconds)),
            "interval",
            seconds=seconds,
            id=name,
            replace_existing=True,
            next_run_time=datetime.now(UTC),
            misfire_grace_time=None,
            coalesce=True,
        )

    def _following(self, name: str) -> FileFollower:
        if name not in self._followings:
            self._followings[name] = FileFollower(
                scan=partial(self._scan_files, name),
                directories=lambda: self._work.live_directories.get(name, set()),
                stop=self._stop,
            )
        return self._followings[name]

    def _run(self, task: Task) -> list[SourceResult]:
        lock = self._lifecycle_lock if task.name == "lifecycle" else nullcontext()
        with lock, stop_when(self._stop.is_set):
            return task.run()

    def _run_merge_tasks(self) -> list[SourceResult]:
        """Run the tasks that have no schedule of their own."""
        tasks = [task for task in self._tasks.values() if task.interval_seconds is None]
        results = [result for task in tasks if task.stage is not Stage.SUMMARISE for result in self._run(task)]
        if self._summarising is None or self._summarising.done:
            self._summarising = BackgroundCall(self._run_summary_tasks)
        for result in results:
            if result.name == "merge" and result.records:
                log_archived(result.records, result.duplicates or 0)
        return results

    def _run_summary_tasks(self) -> None:
        tasks = [task for task in self._tasks.values() if task.stage is Stage.SUMMARISE]
        results = [result for task in tasks for result in self._run(task)]
        self._write_heartbeat(results, float(self._work.site.config.merge.interval))

    def _scan_files(self, name: str) -> list[SourceResult]:
        task = self._tasks.get(name)  # a reload may have removed it
        results = self._run(task) if task else []
        if name == "logs" and any(result.records for result in results):
            results += self._run(self._tasks["lifecycle"])
        return results

    def _write_heartbeat(self, results: list[SourceResult], interval_seconds: float | None) -> None:
        if not results:
            return
        for result in results:
            if result.name != "prune":  # it has a result only once a day
                result.interval_seconds = result.interval_seconds or interval_seconds
        try:
            write_heartbeat(self._work.site, results)
        except (JobspoolError, OSError) as error:
            log.error("Cannot write a heartbeat: %s", explain(error))


def serve(site: Site, timezone: str | None) -> None:
    """Run until SIGTERM or SIGINT. SIGHUP reads the config again."""
    logging.getLogger("apscheduler").setLevel(logging.ERROR)
    signals: queue.SimpleQueue[int] = queue.SimpleQueue()
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda number, _: signals.put(number))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGHUP])
    service = Service(site, timezone)
    log.info("Collecting for cluster %s into %s", site.cluster, site.store.archive.path)
    service.start()
    notify("READY=1", f"STATUS=Collecting for cluster {site.cluster}")
    while _next_signal(signals) == signal.SIGHUP:
        notify("RELOADING=1")
        service.reload()
        notify("READY=1")
    notify("STOPPING=1")
    try:
        BackgroundCall(service.stop).result(_SHUTDOWN_SECONDS)
    except TimeoutError:
        log.warning("Stopped without waiting for a task that hangs. The next start repeats that task")
        os._exit(0)  # Python would wait for its thread
    log.info("Stopped")


def _next_signal(signals: queue.SimpleQueue[int]) -> int:
    while True:
        try:
            return signals.get(timeout=1)  # a signal that another thread caught is handled only when this one wakes
        except queue.Empty:
            continue
