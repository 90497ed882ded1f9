"""Sealing the lifecycles of imported Slurm jobs in the same commits as their events.

This is a quicker way to the records that `derive` would write. It takes only *new* jobs: those that have ended, and of
which the archive and the spool have no other record. Their events are never stored in the ledger, and their lifecycles
do not pass through the spool. All other jobs of the import become dirty, and are left to `derive`.
"""

from collections.abc import Iterator

import msgspec

from collector.history.events_by_job import EventsByJob
from collector.lifecycle.fold_jobstate import OPEN_OUTCOMES
from collector.lifecycle.fold_slurm import fold_slurm_job
from collector.lifecycle.ledger_updater import LedgerUpdater, with_ledger
from collector.lifecycle.subjects import Subject
from spool.merge.sealer import Sealer, SealError
from spool.progress import progress_of
from spool.records.check import Checker, InvalidRecordError
from spool.records.decode import decode, seconds_of
from spool.records.event import Event
from spool.records.record import Record, make_record
from spool.records.times import hour_of
from spool.report import Report
from spool.store import Store

_BATCH_BYTES = 256 << 10


class _FoldedJob(msgspec.Struct, gc=False):
    subject: Subject
    hours: set[int]
    attempt_ids: list[str]
    records: list[Record]


def seal_with_new_lifecycles(store: Store, cluster: str, now: float, sealer: Sealer, events: EventsByJob) -> Report:
    """Give a sealer the lifecycles of the new jobs, and make it seal. It must have no records but these events."""
    return with_ledger(store, cluster, now, lambda updater: _NewJobsPass(updater, sealer).run(events))


class _NewJobsPass:
    """One call of `seal_with_new_lifecycles`."""

    def __init__(self, updater: LedgerUpdater, sealer: Sealer) -> None:
        self._updater = updater
        self._ledger = updater.ledger
        self._sealer = sealer
        self._checker = Checker(updater.cluster, updater.store.limits.nesting)
        #: The hours that have events of the jobs that are left to `derive`.
        self._hours_of_other_jobs: set[int] = set()

    def run(self, events: EventsByJob) -> Report:
        self._updater.read_new_records()
        self._updater.clean_up()
        # Nothing more is committed to the ledger until the records are durable.
        self._updater.begin_writing()
        try:
            self._take_all(events)
        except SealError:
            raise
        except Exception:
            # The next pass looks for the lifecycles that this one has written, so none may stay in the sealer.
            self._sealer.seal()
            raise
        self._sealer.seal()
        self._updater.read_own_commits(set(self._sealer.commits[self._updater.cluster]), self._hours_of_other_jobs)
        self._updater.end_writing()
        return self._updater.report

    def _take_all(self, events: EventsByJob) -> None:
        with progress_of(f"Deriving the lifecycles of {self._updater.cluster}", events.count) as advance:
            for batch in _batches(events):
                self._take_batch(batch)
                advance(sum(map(len, batch.values())))

    def _take_batch(self, batch: dict[Subject, list[bytes]]) -> None:
        known = self._ledger.known_subjects(batch)
        folded = [
            job for subject, lines in batch.items() if subject not in known and (job := self._fold(subject, lines))
        ]
        # An attempt can be known without its subject, after its events have been pruned.
        written = self._ledger.known_attempts([attempt_id for job in folded for attempt_id in job.attempt_ids])
        if written:
            folded = [job for job in folded if written.isdisjoint(job.attempt_ids)]
        self._sealer.take(record for job in folded for record in job.records)
        hours_by_subject = {job.subject: job.hours for job in folded}
        self._ledger.add_finished(hours_by_subject)
        for subject in batch.keys() - hours_by_subject.keys():
            self._hours_of_other_jobs.update(hour_of(seconds_of(line)) for line in batch[subject])

    def _fold(self, subject: Subject, lines: list[bytes]) -> _FoldedJob | None:
        """Return a job's lifecycles, or None to leave the job to `derive`. That also reports what is invalid."""
        try:
            events = _distinct_events(lines)
            attempts = fold_slurm_job(events, [], self._updater.cluster)
            records = list(map(make_record, attempts))
            if len(events) > 1:  # The values of one row are only copied, but a sum of several can be out of range.
                records = [self._checker.check(record.line) for record in records]
        except (ArithmeticError, LookupError, ValueError, InvalidRecordError):
            return None
        hours = {hour_of(event.time.timestamp()) for event in events}
        for attempt, record in zip(attempts, records, strict=True):
            is_finished = attempt.outcome not in OPEN_OUTCOMES and record.seconds <= self._updater.now
            if not is_finished or len(record.line) > self._updater.store.limits.record_bytes:
                return None
            # Without a submit time, it may be the remainder of a written attempt, or of another one of these.
            if not attempt.submit_time and (len(attempts) > 1 or self._ledger.is_remainder_of_pruned(attempt)):
                return None
            if hour_of(record.seconds) not in hours:  # The ledger would not find it again.
                return None
        return _FoldedJob(subject, hours, [attempt.id for attempt in attempts], records)


def _batches(events: EventsByJob) -> Iterator[dict[Subject, list[bytes]]]:
    batch, size = {}, 0
    for job_id, lines in events.groups():
        batch[Subject.slurm_job(str(job_id))] = lines
        size += sum(map(len, lines))
        if size > _BATCH_BYTES:
            yield batch
            batch, size = {}, 0
    yield batch


def _distinct_events(lines: list[bytes]) -> list[Event]:
    """Decode imported events. Of any duplicates keep the first, as the sealer does."""
    if len(lines) == 1:
        return [decode(lines[0], Event)]
    events: dict[tuple[str | None, str | None], Event] = {}
    for line in lines:
        event = decode(line, Event)
        events.setdefault((event.raw, event.log), event)
    return list(events.values())
