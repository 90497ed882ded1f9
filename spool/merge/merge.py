"""One merge of the spool."""

import math
from pathlib import Path

from spool.archive.commit import settle, writing
from spool.archive.journal import journalled_clusters
from spool.errors import DamageError, explain
from spool.merge.consumed import Consumed
from spool.merge.due import due_now, everything_due, remember_sealed
from spool.merge.feeder import Feeder
from spool.merge.sealer import Sealer
from spool.report import Merged
from spool.store import Store


def merge(
    store: Store,
    cluster: str,
    now: float,
    *,
    flush: bool = False,
    grace_seconds: float = 600,
    workers: int = 0,
) -> Merged:
    """Seal what is due. `cluster` is for records that name none. Raises BusyError.

    A large backlog is read by so many `workers`, if they are at least two.
    """
    report = Merged()
    spool = store.spool.readable()
    with writing(store) as archive:
        recover(archive, report)
        due = everything_due(now) if flush else due_now(store, now, grace_seconds)
        with (
            Consumed(spool, archive, report.add_error) as consumed,
            Sealer(store, archive, due, report, consumed.remove_all) as sealer,
        ):
            budget = math.inf if flush else store.limits.pass_bytes
            Feeder(store, cluster, due, now, report, sealer, consumed, budget).feed(workers)
            sealer.seal()
        if not flush and not report.behind:
            remember_sealed(store, due, report.hours, now)
    return report


def recover(archive: Path, report: Merged) -> None:
    for cluster in journalled_clusters(archive):
        try:
            settle(archive, cluster)
        except (OSError, DamageError) as error:
            report.add_error(f"an unfinished commit of {cluster} could not be settled: {explain(error)}")
