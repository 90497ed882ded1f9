"""Deriving a stretch of history again."""

from collections import defaultdict
from dataclasses import dataclass, field

from spool.records.lifecycle import Lifecycle
from spool.records.times import DAY


def _family(attempt: Lifecycle) -> tuple[str | None, ...]:
    return (
        attempt.source,
        attempt.workflow,
        None if attempt.source == "slurm" else attempt.name,
        None if attempt.source == "jobstate" else attempt.job_id,
    )


@dataclass
class Rebuild:
    start: float
    end: float
    _old_ids: dict[tuple[str | None, ...], set[str]] = field(default_factory=lambda: defaultdict(set))

    def covers(self, attempt: Lifecycle) -> bool:
        """With a day to spare, since a mended zone moves an attempt away from its events' archived times."""
        return attempt.begin.timestamp() < self.end + DAY and attempt.time.timestamp() >= self.start - DAY

    def note_old(self, attempt: Lifecycle) -> None:
        self._old_ids[_family(attempt)].add(attempt.id)

    def retire_into(self, attempts: list[Lifecycle]) -> None:
        """Old records of the same node or job that the fold no longer gives are superseded by one that it does."""
        given = {known for attempt in attempts for known in (attempt.id, *attempt.supersedes)}
        for attempt in filter(self.covers, attempts):
            attempt.supersedes = sorted({*attempt.supersedes, *(self._old_ids.pop(_family(attempt), set()) - given)})
