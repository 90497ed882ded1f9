"""The one table of the collector's tasks, in their order. `collect` runs it once, and `serve` on schedules."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial

from collector.service.results import Reports, run_guarded
from collector.service.work import TaskRunner
from spool.records.heartbeat import SourceResult

_SELF_SERVICE_TIMEOUT_SECONDS = 300


class Stage(Enum):
    #: Asks Slurm. These tasks run in the background, and each of their calls has a deadline.
    POLL = auto()
    #: Reads followed files, in the background.
    FOLLOW = auto()
    #: Moves this machine's outbox to the spool.
    SHIP = auto()
    MERGE = auto()
    #: Works on what the merge has sealed.
    AFTER_MERGE = auto()
    #: Summarises what is sealed, prunes, and updates the caches. `serve` runs these after the merge, in a new thread.
    SUMMARISE = auto()
    #: Sends to or receives from another machine, in the background.
    EXCHANGE = auto()
    #: Reports on all of the above.
    MONITOR = auto()


@dataclass(frozen=True)
class Task:
    #: The name under which a failure of the whole task is reported.
    name: str
    stage: Stage
    work: Callable[[], Reports]
    #: How often `serve` runs it. Without this, it runs with every merge, in the table's order.
    interval_seconds: float | None = None
    #: How long `collect` waits for a task in the background.
    timeout_seconds: float = 0
    #: For a task that is run more often than it has work: how often it gives a result.
    result_interval_seconds: float | None = None

    def run(self) -> list[SourceResult]:
        results = run_guarded(self.name, self.work)
        for result in results:
            result.interval_seconds = self.result_interval_seconds
        return results


def tasks_of(work: TaskRunner) -> Iterator[Task]:
    """Yield the tasks that the config asks for."""
    config = work.site.config
    if work.site.has_slurm:
        yield Task("squeue", Stage.POLL, work.poll_slurm, config.slurm.interval)
    if work.site.has_slurm and config.queue.interval:
        interval = min(config.slurm.interval, config.queue.interval)
        yield Task(
            "queue", Stage.POLL, work.summarise_queue, interval, result_interval_seconds=float(config.queue.interval)
        )
    for name in ("logs", "sonar", "hardware"):
        if getattr(config.follow, name):
            yield Task(
                name, Stage.FOLLOW, partial(work.follow_files, name), config.follow.interval, config.follow.timeout
            )
    yield Task("outbox", Stage.SHIP, work.ship_outbox)
    yield Task("merge", Stage.MERGE, work.merge)
    yield Task("lifecycle", Stage.AFTER_MERGE, work.derive_lifecycles)
    yield Task("usage", Stage.SUMMARISE, work.summarise)
    if config.prune.keep or config.prune.max_size is not None:
        yield Task("prune", Stage.SUMMARISE, work.prune)
    yield Task("index", Stage.SUMMARISE, work.update_index)
    yield Task("tables", Stage.SUMMARISE, work.refresh_tables)
    yield Task("digests", Stage.SUMMARISE, work.refresh_digests)
    yield Task("pages", Stage.SUMMARISE, work.prepare_pages)
    if config.self_service.path:
        yield Task(
            "self_service",
            Stage.EXCHANGE,
            work.update_self_service,
            config.merge.interval,
            _SELF_SERVICE_TIMEOUT_SECONDS,
        )
    for kind, exchange, remotes in (
        ("export", work.export, config.targets),
        ("inbox", work.import_inbox, config.inboxes),
        ("publish", work.publish, config.publishers),
    ):
        for name, remote in remotes.items():
            yield Task(f"{kind}:{name}", Stage.EXCHANGE, partial(exchange, name), config.merge.interval, remote.timeout)
    if config.notify.enabled and config.notify.in_collector:
        yield Task("notify", Stage.EXCHANGE, work.notify, config.merge.interval, 3 * config.notify.timeout + 60)
    if config.health.textfile:
        yield Task("textfile", Stage.MONITOR, partial(work.write_metrics, config.health.textfile))
