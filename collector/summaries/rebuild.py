"""Summarising a range of hours on all cores."""

import multiprocessing
import signal
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from typing import NamedTuple

from collector.archive.reader import Archive
from collector.config.schema import Config
from collector.summaries.store import SummaryWriter
from spool.control import LONG_LOCK_WAIT_SECONDS, waiting_for_locks
from spool.errors import JobspoolError
from spool.progress import progress_of
from spool.query import Query, Shard
from spool.report import Report
from spool.store import Store


class _Task(NamedTuple):
    cluster: str
    hour: int
    nodes: Shard


class _Result(NamedTuple):
    records: int
    problems: list[str]


def _summarise(store: Store, config: Config, rebuild: bool, task: _Task) -> _Result:
    problems: list[JobspoolError] = []
    writer = SummaryWriter(Archive(store, task.cluster, problems.append, config), rebuild)
    with waiting_for_locks(LONG_LOCK_WAIT_SECONDS):
        writer.summarise(*task)
        writer.seal()
    return _Result(writer.report.records, [*map(str, problems), *writer.report.problems])


def summarise_range(archive: Archive, query: Query, shard: Shard, workers: int, rebuild: bool) -> Report:
    """Summarise the shard's share of the query's sealed hours, newest first."""
    hours = [
        (hour, cluster)
        for cluster in filter(query.wants_cluster, archive.sealed_clusters())
        for hour in archive.sealed_hours(cluster, query.first_hour, query.last_hour)
        if shard.has(hour)
    ]
    parts = max(workers // max(len(hours), 1), 1)  # with few hours, the workers share each hour's nodes
    tasks = [
        _Task(cluster, hour, Shard(n, parts)) for hour, cluster in sorted(hours, reverse=True) for n in range(parts)
    ]
    work, report = partial(_summarise, archive.store, archive.config, rebuild), Report()
    pool = ProcessPoolExecutor(
        workers, multiprocessing.get_context("spawn"), signal.signal, (signal.SIGINT, signal.SIG_IGN)
    )
    try:
        with progress_of("Summarising hours", len(hours)) as advance:
            for result in pool.map(work, tasks) if workers > 1 else map(work, tasks):
                report.records += result.records
                for problem in result.problems:
                    report.add_error(problem)
                advance(1 / parts)
    except BrokenProcessPool:
        raise JobspoolError(
            "A worker process was killed. Run the command again, perhaps with fewer --workers"
        ) from None
    finally:
        pool.shutdown(cancel_futures=True)
    return report
