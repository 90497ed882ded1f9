"""One summary of the cluster's queue: made now, archived when it is due, or looked up."""

import logging
import time
from contextlib import suppress
from dataclasses import replace

from collector.archive.clusters import choose_cluster
from collector.archive.reader import Archive
from collector.config.site import Site
from collector.health.sources import latest_sources
from collector.polling.backends import pause_seconds_of
from collector.polling.backoff import Backoff
from collector.queue.engine import Band, bands_from
from collector.queue.from_slurm import summarise_slurm
from slurm.errors import NoAccountingError, SlurmError, SlurmTimeoutError
from slurm.queue import ask_finished, ask_jobs, ask_partitions, ask_pending_reasons
from slurm.run import runner
from spool.batch import deliver
from spool.durable import write_file
from spool.errors import JobspoolError
from spool.lock import locked
from spool.query import Query
from spool.records.queue import DownComponent, Queue
from spool.records.record import make_record
from spool.records.times import DAY, HOUR, moment, rfc3339
from spool.report import Report
from spool.text import path_text

PRODUCER = "_queue"
#: The sources that a summary has just tried for itself.
_OWN = ("queue", "squeue", "sinfo", "sacct")


def _log_problem(error: JobspoolError) -> None:
    """A problem in old heartbeats is worth a warning, but the summary of the queue is still right."""
    logging.warning("%s", error)


def summary_now(
    site: Site,
    report: Report,
    band: Band | None,
    backoff: Backoff | None = None,
) -> Queue:
    """Raises JobspoolError if the controller does not answer, as that must not look like an empty queue."""
    config, now = site.config.queue, time.time()
    run, down = runner(site.environ, site.config.slurm.timeout), {}
    try:
        jobs, partitions = ask_jobs(run, now - config.finished, report.add_error), ask_partitions(run)
        pending_by_reason = ask_pending_reasons(run, jobs)
    except SlurmError as error:
        raise JobspoolError(str(error)) from None
    try:
        if backoff:
            backoff.check(now)
        listed = {job.job_id for job in jobs}
        with suppress(NoAccountingError):
            jobs += [job for job in ask_finished(run, now - config.finished, now) if job.job_id not in listed]
    except SlurmError as error:
        report.add_error(error)
        down["sacct"] = str(error)
        if backoff and isinstance(error, SlurmTimeoutError):
            backoff.note_timeout(time.time())
    band = band or bands_from(config.priority_bands)
    queue = summarise_slurm(jobs, partitions, moment(int(now)), site.cluster, band)
    queue.agent_url, queue.finished_seconds = config.agent_url, float(config.finished)
    queue.pending_by_reason = pending_by_reason
    queue.total_query_time = max(int(time.time() - now), 0)
    with suppress(JobspoolError, OSError):  # anyone may ask for a summary, but not everyone may read the archive
        for name, source in latest_sources(Archive.of(site, _log_problem, now), frozenset({site.cluster})).items():
            if name not in _OWN and (trouble := source.trouble(now)):
                down[name] = trouble
    queue.down_components = sorted(down)
    queue.down_component_detail = [DownComponent(name, path_text(down[name])) for name in sorted(down)]
    return queue


def archive_summary(site: Site, now: float) -> Report | None:
    """The first pass in each interval does. Raises BusyError."""
    stamp, turn = site.store.state.writable() / "queued", str(int(now // site.config.queue.interval)).encode()
    with locked(stamp.with_suffix(".lock"), "summary of the queue"):
        if stamp.exists() and stamp.read_bytes() == turn:
            return None
        report = Report(records=1)
        summary = summary_now(site, report, None, Backoff(site.store, pause_seconds_of(site)))
        deliver(site.store.spool, PRODUCER, [make_record(summary)])
        write_file(stamp, turn, 0o600)
        return report


def summary_at(archive: Archive, query: Query, when: float) -> Queue:
    """The last one made by then, within a day."""
    full_name = archive.config.full_cluster_name
    for reach in (HOUR, DAY):
        if queues := list(archive.records(replace(query, start=max(when - reach, 0), end=when + 1e-3), Queue)):
            if not query.clusters:
                cluster = choose_cluster(archive, {full_name(queue.cluster) for queue in queues}, "a queue summary")
                queues = [queue for queue in queues if full_name(queue.cluster) == cluster]
            return max(queues, key=lambda queue: queue.time)
    raise JobspoolError(f"no summary of the queue was archived in the day up to {rfc3339(when)}")
