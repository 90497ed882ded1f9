"""Selecting what an export contains, by record type, partition and account, and applying pseudonyms."""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from collector.archive.reader import Archive
from collector.export.pseudonym_rules import JOB_STATS_RULES, Json
from collector.export.pseudonyms import Pseudonyms
from collector.export.usage_selection import keep_only_jobs_usage
from collector.jobs.stats import JobStats
from spool.query import Query
from spool.records.foreign import decode_own
from spool.records.identity import digest
from spool.records.kinds import MODELS
from spool.records.mentions import slurm_number
from spool.records.sonar import JobsAttributes
from spool.records.times import HOUR
from spool.records.usage import Usage, is_consistent
from spool.store import Store

#: The record types that contain no information about jobs.
_KINDS_WITHOUT_JOBS = ("sysinfo", "cluster")
#: The hours around a record that are searched for the `jobs` rows of its job. The collector writes a row for each
#: unfinished job once a day, and a job that is first seen late gets its row soon afterwards.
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
        self._cached_jobs_in_hour = functools.lru_cache(2 * HOURS_BEFORE)(self._jobs_in_hour)
        self._cached_selected_jobs = functools.lru_cache(2)(self._selected_jobs)

    @property
    def is_verbatim(self) -> bool:
        """Whether the records of the selected types are exported unchanged."""
        return not (self._partitions or self._accounts or self._pseudonyms)

    @property
    def fingerprint(self) -> str:
        """A hash of the selection. With pseudonyms it is keyed, or a receiver could test guesses of account names."""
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
            if not _has_valid_fields(kind, line):
                continue
            envelope = msgspec.json.decode(line)
            if (self._partitions or self._accounts) and kind not in _KINDS_WITHOUT_JOBS:
                attributes = (envelope.get("data") or {}).get("attributes", {})
                if not _keep_only_jobs(kind, attributes, self._cached_selected_jobs(cluster, hour)):
                    continue
                envelope.pop("errors", None)
            if self._pseudonyms is None or (envelope := self._pseudonyms.apply(envelope)) is not None:
                yield msgspec.json.encode(envelope)

    def wants_job(self, row: JobStats) -> bool:
        """Return whether an attempt is selected. Its row has its own partition and account."""
        if not (self._partitions or self._accounts):
            return True
        return row.source == "slurm" and all(
            names <= wanted for wanted, names in self._filters(row.partition or "", row.account or "")
        )

    def job_stats(self, row: JobStats) -> Json:
        """Return an attempt's row as it is to be exported."""
        fields: Json = msgspec.to_builtins(row)
        return self._pseudonyms.apply_rules(fields, JOB_STATS_RULES) if self._pseudonyms else fields

    def _filters(self, partition: str, account: str) -> list[tuple[frozenset[str], set[str]]]:
        """Return the wanted names of each filter that is in use, with a job's own names."""
        filters = [(self._partitions, set(partition.split(","))), (self._accounts, {account})]
        return [(wanted, names) for wanted, names in filters if wanted]

    def _selected_jobs(self, cluster: str, hour: int) -> frozenset[int]:
        """Return the ids of the selected jobs for one hour of records."""
        matching, excluded = set(), set()
        for nearby_hour in range(hour - HOURS_BEFORE, hour + HOURS_AFTER + 1):
            jobs = self._cached_jobs_in_hour(cluster, nearby_hour)
            matching |= jobs.matching
            excluded |= jobs.excluded
        return frozenset(matching - excluded)

    def _jobs_in_hour(self, cluster: str, hour: int) -> _JobIds:
        """Classify the jobs that have a row in one hour."""
        query = Query(frozenset({"jobs"}), frozenset({cluster}), start=hour * HOUR, end=(hour + 1) * HOUR)
        found = _JobIds(matching=set(), excluded=set())
        for record in Archive(self._store, cluster).records(query, JobsAttributes):
            for job in (job for job in record.slurm_jobs if not job.job_step):
                filters = self._filters(job.partition, job.account)
                matches_all = all(names <= wanted for wanted, names in filters)
                clearly_differs = any(names != {""} and names.isdisjoint(wanted) for wanted, names in filters)
                # A row is neither if it lacks the name, or if only some of a pending job's partitions are wanted.
                if matches_all:
                    found.matching.add(job.job_id)
                elif clearly_differs:
                    found.excluded.add(job.job_id)
        return found


def _has_valid_fields(kind: str, line: bytes) -> bool:
    """Return whether a record fits its type. Filters and pseudonyms rely on that, or a name could pass as a number.

    Intake checked only the fields that its release knew. Samples are many, and their fields have never changed.
    """
    return kind == "sample" or kind not in MODELS or decode_own(line, MODELS[kind]) is not None


def _keep_only_jobs(kind: str, attributes: Json, jobs: frozenset[int]) -> bool:
    """Remove everything from a record that is about other Slurm jobs. Return whether anything is left."""
    rows: list[Any]
    if kind == "jobs":
        rows = attributes["slurm_jobs"] = [row for row in attributes.get("slurm_jobs", []) if row.get("job_id") in jobs]
    elif kind == "sample":
        attributes.pop("errors", None)
        # A job with an epoch is a process group, not a Slurm job.
        rows = attributes["jobs"] = [
            j for j in attributes.get("jobs", []) if not j.get("epoch") and j.get("job") in jobs
        ]
    elif kind == "metrics":
        rows = attributes["jobs"] = [job for job in attributes.get("jobs", []) if job in jobs]
    elif kind == "cgroup":
        rows = attributes["jobs"] = [job for job in attributes.get("jobs", []) if job["job_id"] in jobs]
    elif kind == "gpu":
        rows = [job for device in attributes.get("devices", []) for job in _keep_only_gpu_jobs(device, jobs)]
    elif kind == "usage":
        # Readers ignore an inconsistent record, and its bins cannot be told apart.
        rows = keep_only_jobs_usage(attributes, jobs) if is_consistent(msgspec.convert(attributes, Usage)) else []
    elif kind == "nodes":
        for group in attributes.get("groups", []):  # a reason often names the job or user that caused it
            group.pop("reason", None)
            group.pop("reason_user", None)
        return True
    elif kind == "hook" or (kind in ("event", "lifecycle") and attributes.get("source") == "slurm"):
        job = slurm_number(attributes.get("job_id") or "")
        return job is not None and job in jobs
    else:
        return False
    return bool(rows)


def _keep_only_gpu_jobs(device: Json, jobs: frozenset[int]) -> list[Json]:
    """Remove the other jobs from a GPU, and return the selected ones.

    Job 0 takes the place of the others, with no figures. Otherwise their load would seem to be a selected job's.
    """
    device.pop("problem", None)
    listed = device.get("jobs") or []
    selected = [job for job in listed if job["job_id"] and job["job_id"] in jobs]
    if len(selected) < len(listed):
        device["jobs"] = [*selected, {"job_id": 0}]
    return selected
