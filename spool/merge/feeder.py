"""Finding the spool files that are ready to be archived, and passing their records to the `Sealer`."""

import itertools
import os
import stat
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass

from spool.control import stop_requested
from spool.durable import DRAFT_PREFIX
from spool.errors import explain
from spool.hints import SUFFIXES, UNIQUE_ENDING_LENGTH, claimed_name, hint_of, unclaimed_name
from spool.intake.read import Intake
from spool.merge.consumed import ConsumedFiles
from spool.merge.due import SealSchedule
from spool.merge.packing import Packer, SpoolFiles, SpoolFilesResult, WorkerSettings
from spool.merge.sealer import Sealer
from spool.merge.workers import START_WORKERS_AFTER_BYTES, Workers
from spool.producers import Producer, file_type_name, open_input, producers
from spool.records.times import DAY
from spool.rejected import RejectionWriter
from spool.report import MergeReport
from spool.store import Store

_MAX_NAMES_IN_MEMORY = 50_000
_MAX_WAITING_HINTS = 1000
#: These are small enough that a worker's queued tasks always fit in its socket buffer, so sending never blocks.
_FILES_PER_TASK = 200
_TASKS_PER_WORKER = 3


@dataclass
class Feeder:
    """Reads the spool for one pass of the merge."""

    store: Store
    cluster: str
    due: SealSchedule
    now: float
    report: MergeReport
    sealer: Sealer
    consumed: ConsumedFiles
    #: How much the pass reads from one producer.
    budget_bytes: float

    def __post_init__(self) -> None:
        self._intake = Intake(self.cluster, self.store.limits)
        self._bytes_by_producer: Counter[str] = Counter()
        self._total_bytes = 0
        #: The starts of the file names whose hints were found to be not due.
        self._waiting_hints: set[str] = set()

    def feed(self, worker_count: int) -> None:
        spool, workers = self.store.spool.path, None
        with ExitStack() as stack:
            for producer in producers(spool, self.report.add_error):
                for names in self._claimed_batches(producer):
                    if workers is None and worker_count > 1 and self._total_bytes >= START_WORKERS_AFTER_BYTES:
                        settings = WorkerSettings(self.cluster, self.store.limits, self.due)
                        workers = Workers(Packer.pack_spool_files, settings, worker_count, _TASKS_PER_WORKER)
                        stack.enter_context(workers)
                    if workers is None:
                        self._feed_files(producer, names)
                    else:
                        self._take_results(workers.submit(SpoolFiles(spool, producer.name, names)))
                self.sealer.flush_large_groups()
            self._take_results(workers.drain() if workers else ())

    def _must_wait(self, producer: Producer) -> bool:
        """Return whether the producer's remaining files must wait for the next pass, and report it if so."""
        waits = stop_requested() or self._bytes_by_producer[producer.name] >= self.budget_bytes
        if waits:
            self.report.has_backlog = True
        return waits

    def _claimed_batches(self, producer: Producer) -> Iterator[list[str]]:
        """Claim the producer's due files, and yield their names in batches."""
        names = self._due_names(producer)
        while chunk := sorted(itertools.islice(names, _MAX_NAMES_IN_MEMORY)):
            for start in range(0, len(chunk), _FILES_PER_TASK):
                if self._must_wait(producer):
                    return
                batch = chunk[start : start + _FILES_PER_TASK]
                yield [claimed for name in batch if (claimed := self._claim(producer, name))]

    def _claim(self, producer: Producer, name: str) -> str | None:
        """Give a file a unique name that its producer cannot overwrite. Return that name, or None on failure."""
        if hint_of(name) or unclaimed_name(name) is not None:
            return name
        claimed = claimed_name(name)
        try:
            os.rename(name, claimed, src_dir_fd=producer.fd, dst_dir_fd=producer.fd)
        except OSError as error:
            self._report_skipped(producer, name, error)
            return None
        return claimed

    def _report_skipped(self, producer: Producer, name: str, error: OSError) -> None:
        """Report a file that is skipped because of an error. A file that has disappeared is no error."""
        if not isinstance(error, FileNotFoundError):
            self.report.add_error(
                f"{producer.label(_original_name(name))} could not be merged and is left in the spool: {error.strerror}"
            )

    def _take_results(self, finished: Iterable[tuple[SpoolFiles, SpoolFilesResult | None]]) -> None:
        """Pass the workers' results to the sealer, and read the files that the workers skipped."""
        for task, result in finished:
            skipped = task.names
            if result is not None:
                self.sealer.take_packed(result.records)
                self.consumed.add(task.producer, result.sizes)
                self._count_bytes(task.producer, sum(result.sizes.values()))
                skipped = [name for name in task.names if name not in result.sizes]
            if skipped:
                with suppress(FileNotFoundError), Producer(task.spool, task.producer) as producer:
                    self._feed_files(producer, skipped)

    def _feed_files(self, producer: Producer, names: list[str]) -> None:
        sizes = {}
        for name in names:
            if self._must_wait(producer):
                break
            try:
                file, size = open_input(name, producer.fd)
                with file, RejectionWriter(self.store.rejected, producer.label(_original_name(name))) as rejects:
                    self.sealer.take(self._intake.records(file, rejects))
            except OSError as error:
                self._report_skipped(producer, name, error)
            else:
                self.report.rejected += rejects.count
                self._count_bytes(producer.name, size)
                sizes[name] = size
        self.consumed.add(producer.name, sizes)

    def _count_bytes(self, producer: str, size: int) -> None:
        self._bytes_by_producer[producer] += size
        self._total_bytes += size

    def _due_names(self, producer: Producer) -> Iterator[str]:
        waiting_hints = self._waiting_hints
        try:
            for entry in producer.entries():
                # Every pass lists all files of the current hour, so these must take as little time as possible.
                if entry.name[:-UNIQUE_ENDING_LENGTH] in waiting_hints:
                    continue
                try:
                    if self._examine(producer, entry):
                        yield entry.name
                except OSError as error:
                    self._report_skipped(producer, entry.name, error)
        except OSError as error:
            self.report.add_error(f"{producer.label('')} could not be scanned: {explain(error)}")

    def _examine(self, producer: Producer, entry: os.DirEntry[str]) -> bool:
        """Return whether the entry is a file to merge now. Delete it if it is abandoned, or is not a regular file."""
        name = entry.name
        if name[0] == ".":
            # An old temporary file was left by a writer that crashed. It is safe to delete: writers keep their input
            # until the rename.
            if name.startswith(DRAFT_PREFIX) and entry.stat(follow_symlinks=False).st_mtime < self.now - DAY:
                os.unlink(name, dir_fd=producer.fd)
            return False
        if not entry.is_file(follow_symlinks=False):
            self._reject_special_file(producer, name)
            return False
        hint = hint_of(name)
        if hint is None:
            return name.endswith(SUFFIXES)
        is_due = self.due.is_file_due(hint)
        if not is_due and len(self._waiting_hints) < _MAX_WAITING_HINTS:
            self._waiting_hints.add(name[:-UNIQUE_ENDING_LENGTH])
        return is_due

    def _reject_special_file(self, producer: Producer, name: str) -> None:
        """Record a symbolic link, FIFO, socket or device in `rejected/`, and delete it."""
        mode = os.lstat(name, dir_fd=producer.fd).st_mode
        if stat.S_ISDIR(mode) or stat.S_ISREG(mode):
            return
        target = os.readlink(name, dir_fd=producer.fd) if stat.S_ISLNK(mode) else ""
        with RejectionWriter(self.store.rejected, producer.label(name), reader="none") as rejects:
            rejects.reject_file(f"Not a regular file: it is {file_type_name(mode)}", [os.fsencode(target)])
        self.report.rejected += 1
        os.unlink(name, dir_fd=producer.fd)


def _original_name(name: str) -> str:
    """Return the name that the file had before it was claimed."""
    return unclaimed_name(name) or name
