"""Reading jobs from the self-service directories. This runs as an ordinary user, and never calls Slurm."""

import heapq
import itertools
import time
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, tzinfo
from operator import attrgetter, itemgetter
from pathlib import Path
from typing import TypeVar

import msgspec

from collector.archive.digests import unpack
from collector.config.schema import Config
from collector.formatting import clock
from collector.jobs.cluster_history import ClusterHistory
from collector.jobs.details import AttemptDetail, DetailSource
from collector.jobs.job import Job
from collector.jobs.lookup import normalised_id
from collector.jobs.rows import AttemptRow
from collector.jobs.runs import AttemptOrder
from collector.jobs.selection import JobFilter, own_name_patterns
from collector.lifecycle.job_ids import is_named_by
from collector.self_service.files import (
    INDEX,
    Bundle,
    Entry,
    Index,
    Scope,
    Status,
    decode_entries,
    id_number,
    read_head,
    read_jobs,
    read_versioned,
)
from collector.self_service.visible import has_closed_directory, own_directories, visible_directories
from spool.errors import DamageError, JobspoolError, NotFoundError, explain
from spool.query import Query
from spool.records.times import moment

T = TypeVar("T")

#: The collector can replace a bundle just after its index was read.
_MAX_TRIES, _RETRY_SECONDS = 4, 0.2
_NO_REPORT = (
    "no report here, because a number or a time in its records is out of range. "
    "`jobspool jobs` lists it, and staff can read its report from the archive"
)
_decode_rows = msgspec.json.Decoder(list[AttemptRow]).decode


class SelfServiceSource(DetailSource):
    """Reads some directories below the root. By default, those that the caller can."""

    def __init__(
        self,
        config: Config,
        root: Path,
        status: Status,
        zone: tzinfo | None = UTC,
        directories: list[Path] | None = None,
    ) -> None:
        super().__init__(config, status.own_cluster)
        self._root, self._status = root, status
        self._directories = visible_directories(root) if directories is None else directories
        #: The IDs that were looked up, and that stand for some attempt which has a row but no details.
        self._ids_without_report: set[str] = set()
        #: Whether the caller can read any directory that has been written.
        self.has_jobs = any((directory / INDEX).exists() for directory in self._directories)
        warnings = list(self._warnings())
        #: Whether the description has a warning.
        self.may_lack_jobs = bool(warnings)
        summary = (
            "From the self-service directory" if self.has_jobs else "The self-service directory has no jobs for you"
        )
        if status.time is not None:
            summary += f", as of {clock(moment(status.time), zone)}"
        self.description = ". ".join([summary, *warnings])

    def _warnings(self) -> Iterator[str]:
        if not self._status.is_filled:
            yield "It is still being filled, so jobs may be missing"
        if has_closed_directory(self._root):
            yield "Your own directory in it is closed to you. Ask an administrator to run `jobspool doctor`"
        elif self._status.has_stale_jobs:
            yield "The collector has yet to write some users' jobs, so yours may be missing or out of date"

    def find_jobs(self, job_id: str, query: Query, attempt: int | None = None) -> list[Job]:
        job_id = normalised_id(job_id)
        try:
            jobs = super().find_jobs(job_id, query, attempt)
        except NotFoundError as error:
            if job_id in self._ids_without_report:
                raise JobspoolError(f"Job {job_id} has {_NO_REPORT}") from None
            visible = "your own jobs, and those of the accounts that you coordinate"
            if self.config.self_service.access == "everyone":
                visible = "all jobs"
            raise NotFoundError(
                error.problem, f"You can see {visible}. A new job takes some minutes to appear"
            ) from None
        if job_id in self._ids_without_report:
            self._add_problem(f"A part of job {job_id} has {_NO_REPORT}")
        return jobs

    def cluster_histories(self, query: Query) -> dict[str, ClusterHistory]:
        return self._status.histories

    def _last_record_time(self, cluster: str) -> float:
        return self._status.last_times.get(cluster) or time.time()

    def _read_details(self, job_id: str, query: Query) -> Iterator[AttemptDetail]:
        number = id_number(job_id)

        def read(directory: Path, bundle: Bundle) -> list[AttemptDetail]:
            def is_wanted(entry: Entry) -> bool:
                return any(is_named_by(job_id, entry.job_id, full_id) for full_id in entry.full_ids)

            if not (
                bundle.scope.lowest_id <= number <= bundle.scope.highest_id and query.wants_cluster(bundle.cluster)
            ):
                return []
            if not any(map(is_wanted, decode_entries(read_head(directory, bundle), directory / bundle.name))):
                return []
            details = []
            for job in read_jobs(directory, bundle):
                if is_wanted(job.entry):
                    if unpacked := unpack(job.details, list[AttemptDetail]):
                        details += unpacked
                    else:  # the bundle's checksum is right, so they could not be encoded
                        self._ids_without_report.add(job_id)
            return details

        for directory in self._directories:
            for detail in itertools.chain.from_iterable(self._from_each_bundle(directory, read)):
                detail.usage.share_timelines()
                yield detail

    def _read_rows(self, query: Query, job_filter: JobFilter) -> Iterator[AttemptRow]:
        def is_wanted(scope: Scope) -> bool:
            is_in_range = scope.first < query.end and scope.last >= query.start
            return is_in_range and any(job_filter.matches_field("user", user or None) for user in scope.users)

        def read(directory: Path, bundle: Bundle) -> Iterator[tuple[AttemptOrder, AttemptRow | None]]:
            if not (is_wanted(bundle.scope) and query.wants_cluster(bundle.cluster)):
                return iter(())
            return rows_of(directory, bundle, read_head(directory, bundle))

        def rows_of(directory: Path, bundle: Bundle, head: bytes) -> Iterator[tuple[AttemptOrder, AttemptRow | None]]:
            yield (bundle.scope.begin, 0, "", 0), None  # so that a bundle is decoded only when its turn has come
            try:
                entries = decode_entries(head, directory / bundle.name)
            except DamageError as error:
                self._report(error)
                return
            rows = (row for entry in entries if is_wanted(entry.scope) for row in _decode_rows(entry.rows))
            yield from sorted(((row.order, row) for row in rows), key=itemgetter(0))

        is_only_mine = job_filter.patterns.get("user") == own_name_patterns()
        directories = own_directories(self._root) if is_only_mine else self._directories
        of_bundles = (rows for directory in directories for rows in self._from_each_bundle(directory, read))
        return _without_copies(row for _, row in heapq.merge(*of_bundles, key=itemgetter(0)) if row)

    def _from_each_bundle(self, directory: Path, read: Callable[[Path, Bundle], T]) -> list[T]:
        """Return what `read` gives for each bundle of one version of the index."""
        for tries_left in reversed(range(_MAX_TRIES)):
            try:
                bundles = read_versioned(directory / INDEX, Index).bundles
            except FileNotFoundError:  # a coordinator may have no jobs
                break
            except (OSError, DamageError) as error:
                self._report(error)
                break
            results, errors = [], []
            for bundle in bundles:
                try:
                    results.append(read(directory, bundle))
                except (OSError, DamageError) as error:
                    errors.append(error)
            if not (tries_left and any(isinstance(error, OSError) for error in errors)):
                for problem in errors:
                    self._report(problem)
                return results
            time.sleep(_RETRY_SECONDS)
        return []

    def _report(self, error: Exception) -> None:
        self._add_problem(f"{explain(error)}. Some jobs are missing until the collector has written it again")


def _without_copies(rows: Iterable[AttemptRow]) -> Iterator[AttemptRow]:
    """Yield each attempt once. A coordinator's own jobs are also in the account's directory."""
    for _, same_order in itertools.groupby(rows, key=attrgetter("order")):
        by_origin = {(row.stats.cluster, row.stats.source, row.stats.workflow): row for row in same_order}
        yield from by_origin.values()
