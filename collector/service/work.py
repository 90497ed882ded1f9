"""What each of the collector's tasks does. `tasks.py` says when they run.

Most imports are inside the methods, so that a pass loads only what the config uses.
"""

import logging
import os
import time
from contextlib import AbstractContextManager, nullcontext

from collector.config.site import Site
from collector.formatting import counted
from collector.lifecycle.clock import clock_of
from collector.node.shipper import ship_outbox
from collector.service.results import Reports, future_records_note
from spool.archive.prune import Retention
from spool.control import stop_when, waiting_for_locks
from spool.durable import write_file
from spool.follow.follower import follow
from spool.follow.format import FileFormat
from spool.follow.sonar_tree import SonarFiles
from spool.index import update_index
from spool.intake.read import Intake
from spool.merge.merge import merge
from spool.records.times import DAY
from spool.report import Report

log = logging.getLogger(__name__)

#: A backlog is worked off over several passes, in this much time each.
_BACKLOG_SECONDS = 20


def _not_waiting() -> AbstractContextManager[None]:
    """Skip a task that another process is doing, even under `--flush`, which does not depend on it."""
    return waiting_for_locks(0)


class TaskRunner:
    """Each method does one task, and returns its reports."""

    def __init__(
        self, site: Site, *, flush: bool = False, log_timezone: str | None = None, backfill_from: float | None = None
    ) -> None:
        """Raise if the cluster has no name or the spool is missing, before any task starts.

        With `flush`, the current hour is archived too, and `limits.pass_size` is ignored. `log_timezone` replaces
        `follow.timezone`.
        """
        self.site = site
        self.log_timezone = log_timezone
        #: For each kind of followed files, the directories in which files were recently written.
        self.live_directories: dict[str, set[str]] = {}
        self._flush = flush
        self._backfill_from = backfill_from
        self._cluster = site.cluster
        self._clock = clock_of(site, log_timezone)
        site.store.spool.writable()

    def poll_slurm(self) -> Reports:
        from collector.polling.backends import backend_of, pause_seconds_of
        from collector.polling.poll import Poll
        from slurm.controller import accounting_is_private
        from slurm.run import runner

        site = self.site
        config = site.config.slurm
        poll = Poll(
            site.store,
            self._cluster,
            site.node,
            backend_of(site, config.timeout),
            overlap_seconds=float(config.overlap),
            window_seconds=float(config.window) if config.window else None,
            pause_seconds=pause_seconds_of(site),
            is_private=lambda: accounting_is_private(runner(site.environ, config.timeout)),
        )
        with nullcontext() if self._backfill_from is None else waiting_for_locks():
            return poll.run(self._backfill_from)

    def summarise_queue(self) -> Reports:
        """Archive a summary of the queue, if one is due."""
        from collector.queue.summary import archive_summary

        with _not_waiting():
            report = archive_summary(self.site, time.time())
        return {"queue": report} if report else {}

    def follow_files(self, name: str) -> Reports:
        """Read what is new in the files that the config key `follow.<name>` lists."""
        store = self.site.store
        patterns = [str(self.site.path(pattern)) for pattern in getattr(self.site.config.follow, name)]
        budget = None if self._flush else store.limits.pass_bytes
        report = follow(store, name, self._file_format(name), patterns, time.time(), budget=budget)
        self.live_directories[name] = report.live_directories
        report.note = None if report.files else f"follow.{name} matches no file"
        return {name: report}

    def _file_format(self, name: str) -> FileFormat:
        if name == "logs":
            from collector.lifecycle.logs import JobLogs

            return JobLogs(self._cluster, self._clock)
        if name == "hardware":
            from collector.hardware.files import site_file_reader
            from collector.hardware.logs import HardwareLogs

            return HardwareLogs(site_file_reader(self.site, self.site.node, self.log_timezone))
        return SonarFiles(Intake(self._cluster, self.site.store.limits))

    def ship_outbox(self) -> Reports:
        return {"outbox": ship_outbox(self.site)}

    def merge(self) -> Reports:
        config = self.site.config.merge
        workers = min(config.workers, len(os.sched_getaffinity(0)))
        report = merge(
            self.site.store, self._cluster, time.time(), flush=self._flush, grace_seconds=config.grace, workers=workers
        )
        if report.future_records:
            report.note = future_records_note(report.future_records)
            log.warning("%s", report.note)
        elif report.pruned:
            report.note = f"Skipped {counted(report.pruned, 'late record')}, because prune has already deleted the hour"
        return {"merge": report}

    def derive_lifecycles(self) -> Reports:
        from collector.lifecycle.derive import derive

        return {"lifecycle": derive(self.site.store, self._cluster, time.time(), self._clock)}

    def prune(self) -> Reports:
        """Prune once a day, and whenever the retention settings have changed."""
        store = self.site.store
        retention = Retention(self.site.config.prune.keep, self.site.config.prune.max_size)
        stamp_path = store.state.path / "pruned"
        stamp = f"{int(time.time() // DAY)} {retention}".encode()
        if stamp_path.exists() and stamp_path.read_bytes() == stamp:
            return {}
        from collector.service.pruning import prune_summarised

        report = Report()
        with self._time_limit(), _not_waiting():
            removed = prune_summarised(self.site, retention, report, check_again=False)
        summary = f"deleted {sum(item.size for item in removed)} bytes"
        report.note = f"{summary}; {report.note}" if report.note else summary
        write_file(store.state.writable() / stamp_path.name, stamp, 0o600)
        return {"prune": report}

    def summarise(self) -> Reports:
        from collector.service.summaries import summarise

        with self._time_limit():
            return {"usage": summarise(self.site)}

    def update_index(self) -> Reports:
        with self._time_limit():
            return {"index": update_index(self.site.store)}

    def refresh_tables(self) -> Reports:
        from collector.service.summaries import refresh_tables

        with self._time_limit(), _not_waiting():
            return {"tables": refresh_tables(self.site, in_any_case=self._flush)}

    def refresh_digests(self) -> Reports:
        from collector.service.summaries import refresh_digests

        with self._time_limit(), _not_waiting():
            return {"digests": refresh_digests(self.site)}

    def prepare_pages(self) -> Reports:
        from collector.service.summaries import prepare_pages

        with self._time_limit(), _not_waiting():
            return {"pages": prepare_pages(self.site, in_any_case=self._flush)}

    def update_self_service(self) -> Reports:
        from collector.self_service.update import update_directories

        with self._time_limit():
            return {"self_service": update_directories(self.site)}

    def _time_limit(self) -> AbstractContextManager[None]:
        """Ask work that the next pass can continue to stop after some time, unless this is a flush."""
        deadline = time.monotonic() + _BACKLOG_SECONDS
        return stop_when(lambda: not self._flush and time.monotonic() > deadline)

    def export(self, target: str) -> Reports:
        from collector.export.targets import send_to

        with _not_waiting():
            return {f"export:{target}": send_to(self.site, target, scheduled=True)}

    def import_inbox(self, inbox: str) -> Reports:
        from collector.export.inboxes import import_inbox

        with _not_waiting():
            return {f"inbox:{inbox}": import_inbox(self.site, inbox)}

    def publish(self, publisher: str) -> Reports:
        from collector.publish.send import send_new

        return {f"publish:{publisher}": send_new(self.site, publisher, self.site.config.publishers[publisher])}

    def notify(self) -> Reports:
        from collector.notify.run import send_due

        with _not_waiting():
            return {"notify": send_due(self.site, scheduled=True)}

    def write_metrics(self, path: str) -> Reports:
        from collector.health.prometheus import write_textfile

        write_textfile(self.site, self.site.path(path))
        return {"textfile": Report()}
