"""Turning computed jobs into what each of their owners may see."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

import msgspec

from collector.archive.digests import pack
from collector.archive.reader import Archive, RecordReader
from collector.jobs.capacity import Capacities
from collector.jobs.details import AttemptDetail
from collector.jobs.efficiency import EfficiencyCalculator
from collector.jobs.gap_notes import GapExplainer
from collector.jobs.rows import AttemptRow
from collector.jobs.tables.handover import ComputedJob, JobKey
from collector.self_service.files import Entry, Scope, StoredJob, id_number
from collector.self_service.owners import AccountOwner, Everyone, Owner, UserOwner

#: The uid of an owner whose jobs have none recorded, and who has no Unix account.
UNKNOWN_UID = -1
#: Jobs in different phases go to different bundles, so that those that change do not cause the others to be rewritten.
RUNNING, PENDING, ENDED = "running", "pending", "ended"


class OwnedJob(NamedTuple):
    phase: str
    stored: StoredJob


class _Attempt(NamedTuple):
    row: AttemptRow
    uid: int | None
    detail: AttemptDetail | None


def published_clusters(archive: Archive) -> set[str]:
    """Return the clusters whose jobs are written. At another site, the same user name can be another person."""
    config = archive.config
    return set(map(config.full_cluster_name, (archive.own_cluster, *config.self_service.other_clusters)))


class ContentMaker:
    """`uid_of` returns the uid that a user name has now."""

    def __init__(self, archive: Archive, reader: RecordReader, uid_of: Callable[[str], int | None]) -> None:
        self._archive, self._reader, self._uid_of = archive, reader, uid_of
        self._capacities = Capacities(archive)
        self._clusters = published_clusters(archive)

    def by_owner(self, jobs: dict[JobKey, ComputedJob]) -> dict[Owner, dict[JobKey, OwnedJob]]:
        """Return each owner's part of the jobs. The attempts of a reused ID can have different owners."""
        result: dict[Owner, dict[JobKey, OwnedJob]] = defaultdict(dict)
        for cluster in self._clusters:
            of_cluster = {key: job for key, job in jobs.items() if key[0] == cluster}
            for key, attempts in self._attempts(of_cluster):
                for owners, owned in self._grouped_by_owners(attempts):
                    job = OwnedJob(_phase_of(jobs[key], owned), _stored(key[1], owned))
                    for owner in owners:
                        result[owner][key] = job
        return result

    def _attempts(self, jobs: dict[JobKey, ComputedJob]) -> Iterator[tuple[JobKey, list[_Attempt]]]:
        """Yield the attempts of some jobs of one cluster."""
        calculators = {
            key: [EfficiencyCalculator(usage, job.window, self._capacities.of) for usage in job.usages if job.window]
            for key, job in jobs.items()
        }
        gaps = GapExplainer(self._archive, list(itertools.chain(*calculators.values())), for_owner=True)
        for key, job in jobs.items():
            attempts = []
            for row, uid, calculator in itertools.zip_longest(job.rows, job.uids, calculators[key]):
                detail = AttemptDetail.gather(self._reader, calculator, row.stats, gaps) if calculator else None
                if detail and not job.follows_clock:
                    detail.window = None
                attempts.append(_Attempt(row, uid, detail))
            yield key, attempts

    def _grouped_by_owners(self, attempts: list[_Attempt]) -> Iterator[tuple[list[Owner], list[_Attempt]]]:
        """Yield each set of attempts once, with all who own just those."""
        indexes_by_owner: dict[Owner, list[int]] = defaultdict(list)
        for index, attempt in enumerate(attempts):
            for owner in self._owners_of(attempt):
                indexes_by_owner[owner].append(index)
        owners_by_indexes: dict[tuple[int, ...], list[Owner]] = defaultdict(list)
        for owner, indexes in indexes_by_owner.items():
            owners_by_indexes[tuple(indexes)].append(owner)
        for shared, owners in owners_by_indexes.items():
            yield owners, [attempts[index] for index in shared]

    def _owners_of(self, attempt: _Attempt) -> Iterator[Owner]:
        stats = attempt.row.stats
        if stats.user:
            uid = self._uid_of(stats.user) if attempt.uid is None else attempt.uid
            yield UserOwner(stats.user, UNKNOWN_UID if uid is None else uid)
        if self._archive.config.self_service.access == "everyone":
            yield Everyone()
        elif stats.account:
            yield AccountOwner(stats.cluster, stats.account)


def _phase_of(job: ComputedJob, attempts: list[_Attempt]) -> str:
    if job.follows_clock:
        return RUNNING
    return PENDING if any(attempt.row.stats.outcome == "pending" for attempt in attempts) else ENDED


def _stored(job_id: str, attempts: list[_Attempt]) -> StoredJob:
    rows = [attempt.row for attempt in attempts]
    full_ids = sorted({row.stats.full_id for row in rows})
    numbers = list(map(id_number, (job_id, *full_ids)))
    scope = Scope(
        begin=min(row.begin for row in rows),
        first=min(min(row.first, row.held_from) for row in rows),
        last=max(max(row.last, row.held_until) for row in rows),
        lowest_id=min(numbers),
        highest_id=max(numbers),
        users=sorted({row.stats.user or "" for row in rows}),
    )
    details = _packed_details(attempts)
    return StoredJob(Entry(job_id, full_ids, scope, msgspec.Raw(msgspec.json.encode(rows)), len(details)), details)


def _packed_details(attempts: list[_Attempt]) -> bytes:
    details = [attempt.detail for attempt in attempts if attempt.detail]
    with suppress(OverflowError):  # a number of over 64 bits
        return pack(details) if details else b""
    return b""
