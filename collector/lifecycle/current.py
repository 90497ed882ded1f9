"""Selecting the current `lifecycle` record of each attempt from all its revisions."""

from collections.abc import Callable, Iterable
from typing import Generic, TypeVar

import msgspec

from collector.lifecycle.slurm_ids import superseded_ids
from spool.records.lifecycle import Lifecycle

T = TypeVar("T")


class _Latest(msgspec.Struct, Generic[T]):
    """The latest record so far of one attempt."""

    #: The generation and the revision.
    version: tuple[int, int]
    supersedes: tuple[str, ...]
    converted: T


def map_current_attempts(records: Iterable[Lifecycle], convert: Callable[[Lifecycle], T]) -> list[T]:
    """Return `convert(record)` for the highest revision of each attempt, except for superseded attempts.

    Only the converted values stay in memory, so a caller can reduce each record to the part that it needs.
    """
    latest: dict[tuple[str, str], _Latest[T]] = {}
    for record in records:
        previous = latest.get((record.cluster, record.id))
        version = (record.generation, record.revision)
        if previous is None or version >= previous.version:
            latest[record.cluster, record.id] = _Latest(version, tuple(superseded_ids(record)), convert(record))
    superseded = {(cluster, old_id) for (cluster, _), attempt in latest.items() for old_id in attempt.supersedes}
    return [attempt.converted for key, attempt in latest.items() if key not in superseded]


def current(records: Iterable[Lifecycle]) -> list[Lifecycle]:
    """Return the current record of each attempt, in the order in which the attempts began."""
    return sorted(map_current_attempts(records, lambda record: record), key=_sort_key)


def _sort_key(attempt: Lifecycle) -> tuple[object, ...]:
    padded_job_id = [part.zfill(12) for part in (attempt.job_id or "").split(".")]
    return int(attempt.begin.timestamp()), padded_job_id, attempt.name or "", attempt.attempt or 0, attempt.id
