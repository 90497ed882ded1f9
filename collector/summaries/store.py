"""Writing the new summaries of sealed hours to the archive."""

import time
from dataclasses import dataclass, field

from collector.archive.reader import Archive
from collector.summaries.reader import Summaries
from spool.archive.tree import LOCK
from spool.control import lock_wait_seconds, stop_requested
from spool.errors import BusyError
from spool.lock import locked
from spool.merge.importing import sealing
from spool.query import Query, Shard
from spool.records.record import Record, make_record
from spool.report import MergeReport

_ALL_NODES = Shard()
_BUFFER_BYTES = 48 << 20
#: A merge usually ends within this time. Waiting for a long import would hold up the collector.
_LOCK_WAIT_SECONDS = 30


@dataclass
class SummaryWriter:
    """Summarises without the archive's lock, and takes that only to seal the results."""

    archive: Archive
    rebuild: bool = False
    report: MergeReport = field(default_factory=MergeReport)

    def __post_init__(self) -> None:
        self._summaries = Summaries(self.archive, Query(), with_spool=False)
        self._records: list[Record] = []
        self._bytes = 0
        #: Each hour and cluster of which some records could not be read.
        self.damaged: set[tuple[int, str]] = set()

    def check_lock(self) -> None:
        """Raise BusyError if another process is changing the archive, so that no work is wasted."""
        with locked(self.archive.store.archive.readable() / LOCK, "merge"):
            pass

    def summarise(self, cluster: str, hour: int, nodes: Shard = _ALL_NODES) -> bool:
        """Make the summaries that are missing or outdated. Return False if that was stopped early."""
        summaries = self._summaries.under_name(cluster, hour)
        for number, node in enumerate(summaries.nodes()):
            if stop_requested():
                return False
            if nodes.has(number) and (usage := summaries.revised(node, summaries.stored(node), rebuild=self.rebuild)):
                self._records.append(record := make_record(usage))
                self._bytes += len(record.line)
                if self._bytes > _BUFFER_BYTES:
                    self.seal()
        if summaries.has_damage:
            self.damaged.add((hour, cluster))
        return True

    def seal(self) -> None:
        """Make the summaries so far durable. Raises BusyError."""
        deadline = time.monotonic() + _LOCK_WAIT_SECONDS
        while self._records:
            try:
                with sealing(self.archive.store, time.time(), self.report, wait_seconds=lock_wait_seconds()) as sealer:
                    sealer.take(self._records)
            except BusyError:
                if time.monotonic() > deadline or stop_requested():
                    raise
                time.sleep(0.2)
            else:
                self._records, self._bytes = [], 0
