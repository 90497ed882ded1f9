"""What of each record a destination may see."""

import functools
from collections.abc import Iterator
from typing import Any

import msgspec

from collector.archive.reader import Archive
from collector.export.pseudonyms import Json, Pseudonyms
from spool.query import Query
from spool.records.identity import digest
from spool.records.mentions import slurm_number
from spool.records.sonar import JobsAttributes
from spool.records.times import HOUR
from spool.store import Store

#: These say nothing of any job.
_IMPERSONAL = ("sysinfo", "cluster")
#: Every unfinished job has a row each day, and one that is first seen late has its row soon after.
HOURS_BEFORE, HOURS_AFTER = 48, 2


class Selection:
    def __init__(
        self,
        store: Store,
        kinds: frozenset[str],
        partitions: frozenset[str],
        accounts: frozenset[str],
        names: Pseudonyms | None,
    ) -> None:
        self._store = store
        self._kinds = kinds
        self._partitions = partitions
        self._accounts = accounts
        self._names = names
        self._jobs_in = functools.lru_cache(2 * HOURS_BEFORE)(self._read_jobs)
        self._jobs_near = functools.lru_cache(2)(self._gather_jobs)

    @property
    def is_verbatim(self) -> bool:
        return not (self._partitions or self._accounts or self._names)

    @property
    def fingerprint(self) -> str:
        """Keyed where there is a key, since an account's name could be guessed from a plain hash."""
        chosen = msgspec.json.encode([sorted(names) for names in (self._kinds, self._partitions, self._accounts)])
        return self._names.digest("selection", chosen.decode())[:32] if self._names else digest(chosen).hex()

    def is_settled(self, hour: int, now: float) -> bool:
        """Whether the rows that choose this hour's jobs have had their time to come."""
        return not (self._partitions or self._accounts) or (hour + 1 + HOURS_AFTER) * HOUR <= now

    def wants(self, kind: str) -> bool:
        return not self._kinds or kind in self._kinds

    def lines(self, cluster: str, hour: int, kind: str, lines: list[bytes]) -> Iterator[bytes]:
        if self.is_verbatim:
            yield from lines
            return
        for line in lines:
            envelope = msgspec.json.decode(line)
            if (self._partitions or self._accounts) and kind not in _IMPERSONAL:
                attributes = (envelope.get("data") or {}).get("attributes", {})
                if not _narrow(kind, attributes, self._jobs_near(cluster, hour)):
                    continue
                envelope.pop("errors", None)
            if self._names is None or (envelope := self._names.apply(envelope)) is not None:
                yield msgspec.json.encode(envelope)

    def _gather_jobs(self, cluster: str, hour: int) -> frozenset[int]:
        hours = range(hour - HOURS_BEFORE, hour + HOURS_AFTER + 1)
        found = [self._jobs_in(cluster, near) for near in hours]
        return frozenset[int]().union(*(ours for ours, _ in found)).difference(*(others for _, others in found))

    def _read_jobs(self, cluster: str, hour: int) -> tuple[set[int], set[int]]:
        """The jobs with a row that matches, and those with a row that puts them elsewhere."""
        query = Query(frozenset({"jobs"}), frozenset({cluster}), start=hour * HOUR, end=(hour + 1) * HOUR)
        ours, others = set(), set()
        for record in Archive(self._store, cluster).records(query, JobsAttributes):
            for job in (job for job in record.slurm_jobs if not job.job_step):
                rules = [(self._partitions, set(job.partition.split(","))), (self._accounts, {job.account})]
                if all(names <= wanted for wanted, names in rules if wanted):
                    ours.add(job.job_id)
                elif any(names != {""} and not names & wanted for wanted, names in rules if wanted):
                    others.add(job.job_id)
        return ours, others


def _narrow(kind: str, attributes: Json, jobs: frozenset[int]) -> bool:
    """Cut a record down to these Slurm jobs. Whether anything of it is left."""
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
