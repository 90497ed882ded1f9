"""Making records durable: in the archive if their hour is due, and otherwise back in the spool."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path

from spool.archive.commit import Commit
from spool.archive.frames import Codec
from spool.archive.sealed import OnDamage, SealedHour
from spool.batch import deliver
from spool.errors import DamageError, JobspoolError, explain, fail
from spool.merge.due import SealSchedule
from spool.merge.lost_parts import restore_lost_parts
from spool.merge.packing import RECORD_OVERHEAD_BYTES, PackedRecords
from spool.producers import HELD
from spool.records.record import Record
from spool.records.times import HOUR, hour_text
from spool.report import MergeReport
from spool.sorter import Group, Sorter, sorted_unique
from spool.store import Store

_MAX_HELD_BYTES = 16 << 20


class SealError(JobspoolError):
    """Records could not be written to the archive or the spool.

    This is not an OSError, so that it is never reported as the problem of one input file.
    """


class Sealer(AbstractContextManager["Sealer"]):
    """Buffers records and commits them. The caller must hold the archive's lock.

    `on_durable` is called each time all the records taken so far are durable.
    """

    def __init__(
        self,
        store: Store,
        archive: Path,
        due: SealSchedule,
        report: MergeReport,
        on_durable: Callable[[], None] = lambda: None,
    ) -> None:
        self._store = store
        self._archive = archive
        self._due = due
        self._report = report
        self._on_durable = on_durable
        self._codec = Codec()
        self._sorter = Sorter(self._codec, archive)
        self._held: dict[tuple[int, str], list[Record]] = defaultdict(list)
        self._held_bytes = 0
        #: The numbers of the commits that this sealer has made, for each cluster.
        self.commits: dict[str, list[int]] = defaultdict(list)
        #: For each cluster, its last commit, unless a later one has failed. A failed commit may be in the journal.
        self._heads: dict[str, int] = {}

    def take(self, records: Iterable[Record]) -> None:
        """Add records. They are sealed when the buffer is full, or by `seal`."""
        sorter, is_due = self._sorter, self._due.is_hour_due
        for record in records:
            hour = int(record.seconds // HOUR)
            try:
                if is_due(hour):
                    sorter.add(record, hour)
                    if sorter.full:
                        self.seal()
                else:
                    self._hold(record, hour)
            except OSError as error:
                raise SealError(explain(error)) from error

    def take_packed(self, records: PackedRecords) -> None:
        """Add records that come from a worker."""
        self.take(records.uncompressed)
        try:
            for key, packed in records.groups.items():
                self._sorter.adopt(key, packed)
            if self._sorter.full:
                self.seal()
        except OSError as error:
            raise SealError(explain(error)) from error

    def flush_large_groups(self) -> None:
        """Compress the large groups now. Call this after the last file of a producer."""
        self._sorter.flush_large_groups()

    def _hold(self, record: Record, hour: int) -> None:
        """Buffer a record that must go back into the spool."""
        self._held[hour, record.kind].append(record)
        self._held_bytes += len(record.line) + RECORD_OVERHEAD_BYTES
        self._report.held += 1
        if hour >= self._due.first_future_hour:
            self._report.future_records += 1
        if self._held_bytes > _MAX_HELD_BYTES:
            self._return_held_to_spool()

    def _return_held_to_spool(self) -> None:
        for records in self._held.values():
            deliver(self._store.spool, HELD, records)
        self._held.clear()
        self._held_bytes = 0

    def seal(self) -> None:
        """Commit all buffered records. Those of an hour that cannot be committed go back into the spool."""
        unaccounted = self._sorter.records
        for (cluster, hour), kinds in self._sorter.groups().items():
            try:
                sealed, pruned = self._seal_hour(cluster, hour, kinds)
            except (OSError, DamageError) as error:
                self._report.add_error(f"{cluster}/{hour_text(hour, '/')} could not be sealed: {explain(error)}")
                for record in self._records(cluster, kinds):
                    self._hold(record, hour)
                    unaccounted -= 1
                continue
            unaccounted -= sealed + pruned
            self._report.records += sealed
            self._report.pruned += pruned
            if sealed:
                self._report.hours.add(hour)
        self._report.duplicates += unaccounted
        self._sorter.clear()
        self._return_held_to_spool()
        self._on_durable()

    def _records(self, cluster: str, kinds: dict[str, list[Group]]) -> Iterator[Record]:
        for kind, groups in kinds.items():
            for group in groups:
                yield from (Record(cluster, kind, group.node, *entry) for entry in self._sorter.load(group))

    def _seal_hour(self, cluster: str, hour: int, kinds: dict[str, list[Group]]) -> tuple[int, int]:
        """Commit one hour's records. Return how many were new, and how many were skipped because it is pruned."""
        try:
            return self._commit(cluster, hour, kinds, fail)
        except DamageError:
            restore_lost_parts(self._archive, cluster, hour, kinds, self._sorter)
        # If the sealed copy of a record is still unreadable, seal the record again. This may be its only good copy.
        return self._commit(cluster, hour, kinds, self._report.add_error)

    def _commit(self, cluster: str, hour: int, kinds: dict[str, list[Group]], on_damage: OnDamage) -> tuple[int, int]:
        skipped = 0
        previous = self._heads.pop(cluster, None)
        with Commit(self._archive, cluster, hour, self._codec, previous) as commit:
            sealed = SealedHour(self._archive, cluster, hour, self._codec, on_damage)
            for kind, groups in kinds.items():
                if not self._due.accept_pruned and _is_pruned(sealed, kind):
                    skipped += sum(len(self._sorter.load(group)) for group in groups)
                    continue
                part = commit.part(kind)
                for group in groups:
                    overlapping = sealed.overlapping_slices(kind, group.node, *group.span()) if sealed.manifests else []
                    if not overlapping and (frame := self._sorter.finished_frame(group, len(groups) == 1)):
                        part.add_frame(*frame)
                    else:
                        known = sealed.identities(kind, overlapping) if overlapping else None
                        part.add(group.node, sorted_unique(kind, self._sorter.load(group), known), group.job_list)
            records = commit.finish()
        if records:
            self.commits[cluster].append(commit.number)
            self._heads[cluster] = commit.number
        elif previous:
            self._heads[cluster] = previous
        self._report.records_by_kind.update({part.type: part.records for part in commit.parts})
        return records, skipped

    def __exit__(self, *details: object) -> None:
        self._sorter.clear()


def _is_pruned(sealed: SealedHour, kind: str) -> bool:
    """Return whether late records of a type are too late. If an import has restored events, they need lifecycles."""
    has_restored_events = "event" in sealed.pruned_kinds and "event" in sealed.kinds()
    return kind in sealed.pruned_kinds and not (kind == "lifecycle" and has_restored_events)
