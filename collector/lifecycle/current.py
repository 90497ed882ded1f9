"""Which of the `lifecycle` records still stand."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from spool.records.lifecycle import Lifecycle

T = TypeVar("T")


def standing(records: Iterable[Lifecycle], keep: Callable[[Lifecycle], T]) -> list[T]:
    """What `keep` makes of the highest revision of each attempt that nothing supersedes."""
    latest: dict[tuple[str, str], tuple[tuple[int, int], tuple[str, ...], T]] = {}
    for record in records:
        before, rank = latest.get((record.cluster, record.id)), (record.generation, record.revision)
        if before is None or rank >= before[0]:
            latest[record.cluster, record.id] = rank, tuple(record.supersedes), keep(record)
    superseded = {(cluster, old) for (cluster, _), (_, replaced, _) in latest.items() for old in replaced}
    return [kept for key, (_, _, kept) in latest.items() if key not in superseded]


def current(records: Iterable[Lifecycle]) -> list[Lifecycle]:
    """In the order in which the attempts began."""
    return sorted(standing(records, lambda record: record), key=_order)


def _order(attempt: Lifecycle) -> tuple[object, ...]:
    job = [part.zfill(12) for part in (attempt.job_id or "").split(".")]
    return int(attempt.begin.timestamp()), job, attempt.name or "", attempt.attempt or 0, attempt.id
