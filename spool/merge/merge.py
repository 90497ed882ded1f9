"""One pass of the merge."""

import math
from pathlib import Path

from spool.archive.commit import recover_commit, writing
from spool.archive.journal import journalled_clusters
from spool.errors import DamageError, explain
from spool.merge.consumed import ConsumedFiles
from spool.merge.due import due_now, everything_due, remember_sealed
from spool.merge.feeder import Feeder
from spool.merge.sealer import Sealer
from spool.report import MergeReport
from spool.store import Store


def merge(
    store: Store,
    cluster: str,
    now: float,
    *,
    flush: bool = False,
    grace_seconds: float = 600,
    workers: int = 0,
) -> MergeReport:
    """Seal the spool's records that are due. Raises BusyError if another process holds the archive's lock.

    `cluster` is used for records that have no cluster name. If `workers` is at least 2, that many processes read a
    large backlog.
    """
    report = MergeReport()
    spool = store.spool.readable()
    with writing(store) as archive:
        recover_commits(archive, report)
        due = everything_due(now) if flush else due_now(store, now, grace_seconds)
        with (
            ConsumedFiles(spool, archive, report.add_error) as consumed,
            Sealer(store, archive, due, report, consumed.remove_all) as sealer,
        ):
            budget_bytes = math.inf if flush else store.limits.pass_bytes
            Feeder(store, cluster, due, now, report, sealer, consumed, budget_bytes).feed(workers)
            sealer.seal()
        if not flush and not report.has_backlog:
            remember_sealed(store, due, report.hours, now)
    return report


def recover_commits(archive: Path, report: MergeReport) -> None:
    """Finish or undo the interrupted commit of each cluster that has one."""
    for cluster in journalled_clusters(archive):
        try:
            recover_commit(archive, cluster)
        except (OSError, DamageError) as error:
            report.add_error(f"Could not recover an interrupted commit of cluster {cluster}: {explain(error)}")
