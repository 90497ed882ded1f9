"""Making a summary of the cluster's queue, archiving it when it is due, and finding an archived one."""

import logging
import time
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, tzinfo

from collector.archive.clusters import choose_cluster
from collector.archive.reader import Archive
from collector.config.site import Site
from collector.formatting import clock
from collector.health.sources import latest_sources
from collector.polling.backends import pause_seconds_of
from collector.polling.backoff import Backoff
from collector.queue.engine import Band, bands_from
from collector.queue.from_slurm import summarise_slurm
from slurm.errors import NoAccountingError, SlurmError, SlurmTimeoutError
from slurm.queue import count_pending_reasons, read_finished_jobs, read_jobs, read_partitions
from slurm.run import runner
from spool.batch import deliver
from spool.durable import write_file
from spool.errors import JobspoolError
from spool.lock import locked
from spool.query import Query
from spool.records.queue import DownComponent, Queue
from spool.records.record import make_record
from spool.records.times import DAY, HOUR, moment
from spool.report import Report
from spool.text import path_text

PRODUCER = "_queue"
#: A summary queries these sources itself, so it ignores what older heartbeats say about them.
_SOURCES_JUST_QUERIED = ("queue", "squeue", "sinfo", "sacct")


def _log_problem(error: JobspoolError) -> None:
    """Log an error in old heartbeats as a warning, because the queue summary is still correct."""
    logging.warning("%s", error)


def summary_now(
    site: Site,
    report: Report,
    band: Band | None,
    backoff: Backoff | None = None,
) -> Queue:
    """Query Slurm and return a summary of its queue.

    Raises JobspoolError if slurmctld does not answer, because that must not look like an empty queue.
    """
    config, now = site.config.queue, time.time()
    run = runner(site.environ, site.config.slurm.timeout)
    down: dict[str, str] = {}  # the error of each source that is failing
    try:
        jobs = read_jobs(run, now - config.finished, report.add_error)
        partitions = read_partitions(run)
    except SlurmError as error:
        raise JobspoolError(str(error)) from None
    try:
        if backoff:
            backoff.check(now)
        queued_ids = {job.job_id for job in jobs}
        with suppress(NoAccountingError):
            jobs += [job for job in read_finished_jobs(run, now - config.finished, now) if job.job_id not in queued_ids]
    except SlurmError as error:
        report.add_error(error)
        down["sacct"] = str(error)
        if backoff and isinstance(error, SlurmTimeoutError):
            backoff.note_timeout(time.time())
    band = band or bands_from(config.priority_bands)
    queue = summarise_slurm(jobs, partitions, moment(int(now)), site.cluster, band)
    queue.agent_url = config.agent_url
    queue.finished_seconds = float(config.finished)
    queue.pending_by_reason = count_pending_reasons(jobs)
    queue.total_query_time = max(int(time.time() - now), 0)
    with suppress(JobspoolError, OSError):  # the user may not have permission to read the archive
        for name, source in latest_sources(Archive.of(site, _log_problem, now), frozenset({site.cluster})).items():
            if name not in _SOURCES_JUST_QUERIED and (trouble := source.trouble(now)):
                down[name] = trouble
    queue.down_components = sorted(down)
    queue.down_component_detail = [DownComponent(name, path_text(down[name])) for name in sorted(down)]
    return queue


def archive_summary(site: Site, now: float) -> Report | None:
    """Archive a summary, or return None if the current `queue.interval` already has one. Raises BusyError."""
    stamp_file = site.store.state.writable() / "queued"
    interval_number = str(int(now // site.config.queue.interval)).encode()
    with locked(stamp_file.with_suffix(".lock"), "queue summary"):
        if stamp_file.exists() and stamp_file.read_bytes() == interval_number:
            return None
        report = Report(records=1)
        summary = summary_now(site, report, band=None, backoff=Backoff(site.store, pause_seconds_of(site)))
        deliver(site.store.spool, PRODUCER, [make_record(summary)])
        write_file(stamp_file, interval_number, 0o600)
        return report


def summary_at(archive: Archive, query: Query, when: float, zone: tzinfo | None = UTC) -> Queue:
    """Return the last summary that was archived in the 24 hours up to `when`. Raises JobspoolError if there is none."""
    full_name = archive.config.full_cluster_name
    for lookback_seconds in (HOUR, DAY):
        recent = replace(query, start=max(when - lookback_seconds, 0), end=when + 1e-3)
        if queues := list(archive.records(recent, Queue)):
            if not query.clusters:
                cluster = choose_cluster(archive, {full_name(queue.cluster) for queue in queues}, "a queue summary")
                queues = [queue for queue in queues if full_name(queue.cluster) == cluster]
            return max(queues, key=lambda queue: queue.time)
    raise JobspoolError(
        f"No queue summary was archived in the 24 hours before {clock(moment(when), zone)}. Try another time with --at"
    )
