"""Deriving the lifecycles of a time range again, for `lifecycle --rebuild`."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from spool.records.lifecycle import Lifecycle
from spool.records.times import DAY


class _NodeOrJob(NamedTuple):
    """What all attempts of one DAG node, or of one job, have in common."""

    source: str | None
    workflow: str | None
    name: str | None
    job_id: str | None


def _node_or_job_of(attempt: Lifecycle) -> _NodeOrJob:
    return _NodeOrJob(
        source=attempt.source,
        workflow=attempt.workflow,
        name=None if attempt.source == "slurm" else attempt.name,
        job_id=None if attempt.source == "jobstate" else attempt.job_id,
    )


@dataclass
class Rebuild:
    """A time range to derive again, in seconds since the epoch, and the records that it had before."""

    start: float
    end: float
    _old_ids: dict[_NodeOrJob, set[str]] = field(default_factory=lambda: defaultdict(set))

    def covers(self, attempt: Lifecycle) -> bool:
        """Return whether an attempt overlaps the range, with a margin of one day.

        The margin is needed because a corrected time zone moves an attempt away from the archived times of its events.
        """
        return attempt.begin.timestamp() < self.end + DAY and attempt.time.timestamp() >= self.start - DAY

    def note_old_record(self, attempt: Lifecycle) -> None:
        self._old_ids[_node_or_job_of(attempt)].add(attempt.id)

    def supersede_obsolete_records(self, attempts: list[Lifecycle]) -> None:
        """Make a new attempt supersede the old records of its node or job that the fold no longer produces."""
        produced_ids = {known_id for attempt in attempts for known_id in (attempt.id, *attempt.supersedes)}
        for attempt in filter(self.covers, attempts):
            obsolete_ids = self._old_ids.pop(_node_or_job_of(attempt), set()) - produced_ids
            attempt.supersedes = sorted({*attempt.supersedes, *obsolete_ids})
