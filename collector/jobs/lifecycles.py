"""Selecting the attempts that `lifecycle` lists."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cached_property

from collector.archive.filters import matches_patterns
from collector.archive.reader import Archive
from collector.jobs.lookup import is_job_id, normalised_id, queries_for_job
from collector.lifecycle.current import current
from collector.lifecycle.job_ids import full_id_of, is_named_by, parent_of
from spool.query import Query
from spool.records.lifecycle import Lifecycle
from spool.records.times import DAY


@dataclass(frozen=True)
class AttemptFilter:
    query: Query
    #: Globs by field name.
    patterns: Mapping[str, Sequence[str]]
    #: Globs, or the IDs that `job` takes.
    jobs: Sequence[str]

    @cached_property
    def _job_ids(self) -> list[str]:
        return [normalised_id(text) for text in self.jobs if is_job_id(text)]

    def matches(self, attempt: Lifecycle) -> bool:
        # An attempt's `time` is that of its latest event.
        is_in_range = self.query.start <= attempt.time.timestamp() and attempt.begin.timestamp() < self.query.end
        return is_in_range and matches_patterns(attempt, self.patterns) and self._matches_job(attempt)

    def _matches_job(self, attempt: Lifecycle) -> bool:
        if not self.jobs:
            return True
        full_id = full_id_of(attempt)
        if any(is_named_by(job_id, attempt.job_id, full_id) for job_id in self._job_ids):
            return True
        names = (attempt.job_id or "", full_id)
        return any(name == glob or fnmatchcase(name, glob) for name in names for glob in self.jobs)

    def candidates(self, archive: Archive) -> list[Lifecycle]:
        """Return the current record of each archived attempt that may match."""
        # Read beyond the range: an attempt's newest record can be dated any time after it, or up to 2 days before it
        # after a rebuild.
        wider = replace(
            self.query, kinds=frozenset({"lifecycle"}), start=max(self.query.start - 2 * DAY, 0), end=math.inf
        )
        queries = [wider]
        # The whole text of `-j 1,2` is among the globs too, but no ID has a comma.
        if self._job_ids and all(is_job_id(text) or "," in text for text in self.jobs):
            parents = sorted(set(map(parent_of, self._job_ids)))
            queries = [query for job_id in parents for query in queries_for_job(archive, replace(wider, job=job_id))]
        return current(record for query in queries for record in archive.records(query, Lifecycle))
