"""Selecting what an export contains, by record type, partition and account, and applying pseudonyms."""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from collector.archive.reader import Archive
from collector.export.pseudonyms import Json, Pseudonyms
from spool.query import Query
from spool.records.identity import digest
from spool.records.mentions import slurm_number
from spool.records.sonar import JobsAttributes
from spool.records.times import HOUR
from spool.store import Store

#: The record types that contain no information about jobs.
_KINDS_WITHOUT_JOBS = ("sysinfo", "cluster")
#: The hours around a record that are searched for the `jobs` rows of its job. Every unfinished job has a row each day,
#: and a job that is first seen late gets its row soon afterwards.
HOURS_BEFORE = 48
HOURS_AFTER = 2


class _JobIds(NamedTuple):
    #: The jobs that have a row that matches the selection.
    matching: set[int]
    #: The jobs that have a row with another partition or account.
    excluded: set[int]


class Selection:
    def __init__(
        self,
        store: Store,
        kinds: frozenset[str],
        partitions: frozenset[str],
        accounts: frozenset[str],
        pseudonyms: Pseudonyms | None,
    ) -> None:
        self._store = store
        self._kinds = kinds
        self._partitions = partitions
        self._accounts = accounts
        self._pseudonyms = pseudonyms
        self._jobs_in = functools.lru_cache(2 * HOURS_BEFORE)(self._read_jobs)
        self._jobs_near = functools.lru_cache(2)(self._gather_jobs)

    @property
    def is_verbatim(self) -> bool:
        """Whether the records of the selected types are exported unchanged."""
        return not (self._partitions or self._accounts or self._pseudonyms)

    @property
    def fingerprint(self) -> str:
        """A hash of the selection. It uses the pseudonym key, if any, because a plain hash could reveal an account."""
        chosen = msgspec.json.encode([sorted(names) for names in (self._kinds, self._partitions, self._accounts)])
        return self._pseudonyms.digest("selection", chosen.decode())[:32] if self._pseudonyms else digest(chosen).hex()

    def is_ready(self, hour: int, now: float) -> bool:
        """Return whether the `jobs` rows that select this hour's jobs have had enough time to arrive."""
        return not (self._partitions or self._accounts) or (hour + 1 + HOURS_AFTER) * HOUR <= now

    def wants(self, kind: str) -> bool:
        return not self._kinds or kind in self._kinds

    def lines(self, cluster: str, hour: int, kind: str, lines: list[bytes]) -> Iterator[bytes]:
        """Yield the records as they are to be exported."""
        if self.is_verbatim:
            yield from lines
            return
        for line in lines:
            envelope = msgspec.json.decode(line)
            if (self._partitions or self._accounts) and kind not in _KINDS_WITHOUT_JOBS:
                attributes = (envelope.get("data") or {}).get("attributes", {})
                if not _keep_only_jobs(kind, attributes, self._jobs_near(cluster, hour)):
                    continue
                envelope.pop("errors", None)
            if self._pseudonyms is None or (envelope := self._pseudonyms.apply(envelope)) is not None:
                yield msgspec.json.encode(envelope)

    def _gather_jobs(self, cluster: str, hour: int) -> frozenset[int]:
        """Return the ids of the selected jobs for one hour of records."""
        hours = range(hour - HOURS_BEFORE, hour + HOURS_AFTER + 1)
        found = [self._jobs_in(cluster, near) for near in hours]
        matching = frozenset[int]().union(*(jobs.matching for jobs in found))
        return matching.difference(*(jobs.excluded for jobs in found))

    def _read_jobs(self, cluster: str, hour: int) -> _JobIds:
        """Classify the jobs that have a row in one hour."""
        query = Query(frozenset({"jobs"}), frozenset({cluster}), start=hour * HOUR, end=(hour + 1) * HOUR)
        found = _JobIds(matching=set(), excluded=set())
        for record in Archive(self._store, cluster).records(query, JobsAttributes):
            for job in (job for job in record.slurm_jobs if not job.job_step):
                rules = [(self._partitions, set(job.partition.split(","))), (self._accounts, {job.account})]
                if all(names <= wanted for wanted, names in rules if wanted):
                    found.matching.add(job.job_id)
                elif any(names != {""} and not names & wanted for wanted, names in rules if wanted):
                    found.excluded.add(job.job_id)
        return found


def _keep_only_jobs(kind: str, attributes: Json, jobs: frozenset[int]) -> bool:
    """Remove everything from a record that is about other Slurm jobs. Return whether anything is left."""
    rows: list[Any]
    if kind == "jobs":
        rows = attributes["slurm_jobs"] = [row for row in attributes.get("slurm_jobs", []) if row.get("job_id") in jobs]
    elif kind == "sample":
        attributes.pop("errors", None)
        rows = attributes["jobs"] = [
            j for j in attributes.get("jobs", []) if not j.get("epoch") and j.get("job") in jobs
        ]
    elif kind == "metrics":
        rows = attributes["jobs"] = [job for job in attributes.get("jobs", []) if job in jobs]
    elif kind == "hook" or (kind in ("event", "lifecycle") and attributes.get("source") == "slurm"):
        job = slurm_number(attributes.get("job_id") or "")
        return job is not None and job in jobs
    else:
        return False
    return bool(rows)
