"""The pieces of the head node's work. Each fails alone, and all that they did goes into a heartbeat."""

import functools
import logging
import math
import os
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from collector.config.site import Site
from collector.health.sources import PRODUCER
from collector.lifecycle.clock import clock_of
from collector.node.shipper import ship_outbox
from spool.archive.prune import Retention, prune
from spool.batch import deliver
from spool.durable import write_file
from spool.errors import BusyError, JobspoolError, explain
from spool.follow.follower import follow
from spool.follow.format import Format
from spool.follow.sonar_tree import SonarFiles
from spool.index import update_index
from spool.intake.read import Intake
from spool.merge.merge import merge
from spool.records.heartbeat import Heartbeat, SourceResult
from spool.records.names import path_text
from spool.records.record import make_record
from spool.records.times import DAY, moment
from spool.report import Report

log = logging.getLogger(__name__)

#: The keys of `[follow]` that name files.
FOLLOWED = ("logs", "sonar", "hardware")
_WAIT_SECONDS = 600
_INDEX_SECONDS = 20

Reports = dict[str, Report]


class Exchange(NamedTuple):
    """Work with another machine."""

    run: Callable[[], list[SourceResult]]
    #: How long it may go on after it is asked to stop.
    timeout_seconds: float


def result_of(name: str, report: Report, seconds: float) -> SourceResult:
    notes = [note for note in (report.note, report.behind and "more input waits for the next pass") if note]
    return SourceResult(
        name,
        ok=not report.problems,
        seconds=round(seconds, 3),
        records=report.records,
        duplicates=report.duplicates or None,
        rejected=report.rejected or None,
        problems=[path_text(problem) for problem in report.problems],
        note="; ".join(notes) or None,
        complete_until=None if report.complete_until is None else moment(int(report.complete_until)),
    )


def attempt(name: str, work: Callable[[], Reports]) -> list[SourceResult]:
    """Run one piece of work, whatever becomes of it. One that fails as a whole has no count of records."""
    started = time.monotonic()
    try:
        reports = work()
    except BusyError as error:
        log.info("%s", error)
        return []
    except (JobspoolError, OSError) as error:
        problem = f"{name} failed: {explain(error)}"
        log.error("%s", problem)
    except Exception as error:
        problem = f"{name} failed on a fault in jobspool: {explain(error)}"
        log.exception("%s", problem)
    else:
        return [result_of(source, report, time.monotonic() - started) for source, report in reports.items()]
    return [SourceResult(name, ok=False, problems=[path_text(problem)])]


@dataclass
class Passes:
    site: Site
    #: Seal everything, wait for other collectors, and keep to no budget.
    flush: bool = False
    stopping: Callable[[], bool] = lambda: False
    #: In place of the config's.
    timezone: str | None = None
    live_directories: dict[str, set[str]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        """A cluster with no name or a spool that is not there stops everything, before anything starts."""
        self.cluster = self.site.cluster
        self.clock = clock_of(self.site, self.timezone)
        self.site.store.spool.writable()

    @property
    def _wait_seconds(self) -> float:
        return _WAIT_SECONDS if self.flush else 0

    def ship(self) -> list[SourceResult]:
        return attempt("outbox", lambda: {"outbox": ship_outbox(self.site)})

    def poll(self, since: float | None = None) -> list[SourceResult]:
        site, config = self.site, self.site.config.slurm

        def work() -> Reports:
            from collector.polling.backends import backend_of, pause_seconds_of
            from collector.polling.poll import Poll
            from slurm.controller import accounting_is_private
            from slurm.run import runner

            poll = Poll(
                site.store,
                self.cluster,
                site.node,
                backend_of(site, config.timeout, self.stopping),
                overlap_seconds=float(config.overlap),
                window_seconds=config.window and float(config.window),
                pause_seconds=pause_seconds_of(site),
                is_private=lambda: accounting_is_private(runner(site.environ, config.timeout, self.stopping)),
            )
            return poll.run(since, _WAIT_SECONDS if since is not None else self._wait_seconds)

        return attempt("squeue", work) if site.has_slurm else []

    def queue(self) -> list[SourceResult]:
        """Only when a summary is due."""
        interval = self.site.config.queue.interval

        def work() -> Reports:
            from collector.queue.cycle import archive_summary

            report = archive_summary(self.site, time.time(), self.stopping)
            return {"queue": report} if report else {}

        results = attempt("queue", work) if self.site.has_slurm and interval else []
        for result in results:
            result.interval_seconds = float(interval)
        return results

    def _format(self, name: str) -> Format:
        if name == "logs":
            from collector.lifecycle.logs import JobLogs

            return JobLogs(self.cluster, self.clock)
        if name == "hardware":
            from collector.hardware.files import site_decoding
            from collector.hardware.logs import HardwareLogs

            return HardwareLogs(site_decoding(self.site, self.site.node, self.timezone))
        return SonarFiles(Intake(self.cluster, self.site.store.limits))

    def follow(self, name: str) -> list[SourceResult]:
        """One of FOLLOWED."""
        patterns = getattr(self.site.config.follow, name)

        def work() -> Reports:
            store, form = self.site.store, self._format(name)
            report = follow(
                store,
                name,
                form,
                [str(self.site.path(pattern)) for pattern in patterns],
                time.time(),
                budget=None if self.flush else store.limits.pass_bytes,
                wait_seconds=self._wait_seconds,
                stopping=self.stopping,
            )
            self.live_directories[name] = report.live_directories
            report.note = None if report.files else f"follow.{name} matches no current file"
            return {name: report}

        return attempt(name, work) if patterns else []

    def merge(self) -> list[SourceResult]:
        def work() -> Reports:
            report = merge(
                self.site.store,
                self.cluster,
                time.time(),
                flush=self.flush,
                grace_seconds=self.site.config.merge.grace,
                wait_seconds=self._wait_seconds,
                workers=min(self.site.config.merge.workers, len(os.sched_getaffinity(0))),
                stopping=self.stopping,
            )
            if report.ahead:
                report.note = f"{report.ahead} records are over a day ahead of this clock, and wait in the spool"
                log.warning("%s", report.note)
            elif report.pruned:
                report.note = f"{report.pruned} records were skipped, as their hour and type are pruned"
            return {"merge": report}

        return attempt("merge", work)

    def derive(self) -> list[SourceResult]:
        from collector.lifecycle.derive import derive

        site = self.site
        return attempt(
            "lifecycle",
            lambda: {"lifecycle": derive(site.store, self.cluster, time.time(), self.clock, self._wait_seconds)},
        )

    def index(self) -> list[SourceResult]:
        """An index that is built anew is built over several passes."""
        until = math.inf if self.flush else time.monotonic() + _INDEX_SECONDS

        def stopping() -> bool:
            return self.stopping() or time.monotonic() > until

        return attempt("index", lambda: {"index": update_index(self.site.store, self._wait_seconds, stopping)})

    def prune(self) -> list[SourceResult]:
        """Once a day, if the config asks for it."""
        store, config = self.site.store, self.site.config.prune
        retention, stamp = Retention(config.keep, config.max_size), store.state.path / "pruned"

        def work() -> Reports:
            today = f"{int(time.time() // DAY)} {retention}".encode()
            if stamp.exists() and stamp.read_bytes() == today:
                return {}
            from collector.service.unsent import unsent

            report = Report()
            removed = prune(store, retention, time.time(), report, dry_run=False, needed=lambda: unsent(self.site))
            report.note = "; ".join(filter(None, [f"removed {sum(item.size for item in removed)} bytes", report.note]))
            write_file(store.state.writable() / stamp.name, today, 0o600)
            return {"prune": report}

        return attempt("prune", work) if retention != Retention() else []

    def exchanges(self, stopping: Callable[[], bool]) -> dict[str, Exchange]:
        """The work for each target, inbox and publisher, by its source's name."""
        site, config = self.site, self.site.config

        def export(name: str) -> Report:
            from collector.export.targets import send_to

            return send_to(site, name, scheduled=True, stopping=stopping)

        def take(name: str) -> Report:
            from collector.export.inboxes import take_inbox

            return take_inbox(site, name, stopping)

        def publish(name: str) -> Report:
            from collector.publish.send import send_new

            return send_new(site, name, config.publishers[name], self._wait_seconds, stopping)

        def run(source: str, work: Callable[[str], Report], name: str) -> list[SourceResult]:
            return attempt(source, lambda: {source: work(name)})

        return {
            f"{kind}:{name}": Exchange(functools.partial(run, f"{kind}:{name}", work, name), remote.timeout)
            for kind, work, remotes in (
                ("export", export, config.targets),
                ("inbox", take, config.inboxes),
                ("publish", publish, config.publishers),
            )
            for name, remote in remotes.items()
        }

    def write_textfile(self) -> list[SourceResult]:
        def work() -> Reports:
            from collector.health.prometheus import write_textfile

            write_textfile(self.site, self.site.path(self.site.config.health.textfile or ""))
            return {"textfile": Report()}

        return attempt("textfile", work) if self.site.config.health.textfile else []

    @staticmethod
    def failed(name: str, why: str) -> SourceResult:
        log.error("%s failed: %s", name, why)
        return SourceResult(name, ok=False, problems=[f"{name} failed: {why}"])

    def leave_heartbeat(self, results: Iterable[SourceResult]) -> None:
        beat = Heartbeat(moment(time.time()), self.cluster, self.site.node, "collector", list(results))
        deliver(self.site.store.spool, PRODUCER, [make_record(beat)])
