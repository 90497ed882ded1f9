"""Sealing records that are not in the spool: imported files, and input that was rejected earlier."""

import bisect
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple, cast

from spool.archive.commit import writing
from spool.archive.tree import JOURNAL, ORIGINS, TARGETS
from spool.control import LONG_LOCK_WAIT_SECONDS, waiting_for_locks
from spool.errors import explain
from spool.follow.guard import open_checking_links
from spool.intake.read import ForeignReader, Intake
from spool.merge.due import everything_due
from spool.merge.importer import Importer
from spool.merge.merge import recover_commits
from spool.merge.packing import WorkerSettings
from spool.merge.sealer import Sealer
from spool.merge.workers import START_WORKERS_AFTER_BYTES
from spool.producers import open_regular
from spool.progress import progress_of
from spool.rejected import RejectedFile, RejectionWriter
from spool.report import MergeReport
from spool.store import Store
from spool.text import path_text

_SUFFIXES = tuple(plain + packed for plain in (".json", ".jsonl", ".ndjson") for packed in ("", ".gz", ".zst"))


@contextmanager
def sealing(
    store: Store,
    now: float,
    report: MergeReport,
    accept_pruned: bool = True,
    wait_seconds: float = LONG_LOCK_WAIT_SECONDS,
) -> Iterator[Sealer]:
    """Lock the archive and yield a sealer. The records that it takes are durable when the block ends."""
    with (
        waiting_for_locks(wait_seconds),
        writing(store) as archive,
        Sealer(store, archive, everything_due(now, accept_pruned), report) as sealer,
    ):
        recover_commits(archive, report)
        yield sealer
        sealer.seal()


def import_records(
    store: Store,
    cluster: str,
    now: float,
    inputs: Iterable[Path | BinaryIO],
    *,
    workers: int = 0,
    foreign: ForeignReader | None = None,
    finish_foreign: Callable[[Sealer], None] | None = None,
) -> MergeReport:
    """Seal the records of files, directories and streams. The inputs are not changed.

    If `workers` is at least 2, that many processes validate and compress a large input.
    `foreign` reads the files that it recognises. If it read all of them, `finish_foreign` is called before the last
    records are sealed, and may add others.
    """
    report = MergeReport()
    paths, streams = [], []
    for given in inputs:
        if isinstance(given, Path):
            paths.append(given)
        else:  # copy it first, so that the lock is not held while waiting for a slow pipe
            streams.append(_copy_to_scratch_file(given, store))

    named = set(map(str, paths))
    total_bytes = sum(map(_size_of, streams)) + _total_file_bytes(paths, foreign)
    settings = WorkerSettings(cluster, store.limits, everything_due(now))
    worker_count = workers if total_bytes >= START_WORKERS_AFTER_BYTES else 0
    with sealing(store, now, report) as sealer, ExitStack() as reading:
        advance = reading.enter_context(progress_of("Importing", total_bytes))
        importer = reading.enter_context(Importer(store, sealer, report, advance, settings, worker_count))

        def add(file: BinaryIO, source: str, may_be_foreign: bool = True) -> None:
            if foreign and may_be_foreign and foreign.recognises(file):
                importer.add_foreign(file, source, foreign)
            else:
                importer.add(file, source)

        for stream in streams:
            add(stream, "standard input")
        for path in (file for top in paths for file in _input_files(top, report.add_error, foreign)):
            try:
                file = open_regular(os.path.realpath(path)) if path in named else open_checking_links(path)
                add(file, path_text(os.path.abspath(path)), path in named or not path.endswith(_SUFFIXES))
            except OSError as error:
                report.add_error(path_text(explain(error)))
        importer.finish()
        reading.close()
        if finish_foreign and not importer.has_plain_files:
            finish_foreign(sealer)
    return report


def _size_of(file: BinaryIO) -> int:
    return os.fstat(file.fileno()).st_size


def _total_file_bytes(paths: list[Path], foreign: ForeignReader | None) -> int:
    """Return the size of the files to import. Errors are ignored here, because the import itself reports them."""
    total = 0
    for path in paths:
        for file in _input_files(path, lambda _: None, foreign):
            with suppress(OSError):
                total += os.stat(file).st_size
    return total


def _copy_to_scratch_file(stream: BinaryIO, store: Store) -> BinaryIO:
    copy = tempfile.TemporaryFile(prefix=".scratch-", dir=store.archive.writable())  # noqa: SIM115
    shutil.copyfileobj(stream, copy)
    copy.seek(0)
    return cast(BinaryIO, copy)


def _input_files(path: Path, add_error: Callable[[str], None], foreign: ForeignReader | None) -> Iterator[str]:
    """Yield the record files and foreign files below a directory, without an archive's metadata.

    Any other path is yielded itself. They are strings, because making a Path takes as long as validating a small file.
    """
    if not path.is_dir():
        yield str(path)
        return
    found = False
    for directory, directories, names in os.walk(path, onerror=lambda error: add_error(path_text(explain(error)))):
        directories[:] = sorted(
            name for name in directories if name[0] != "." and name not in (JOURNAL, ORIGINS, TARGETS)
        )
        for name in sorted(names):
            if name.startswith((".", "manifest.", "_origin.")):
                continue
            file = os.path.join(directory, name)
            if name.endswith(_SUFFIXES) or (foreign and _is_foreign(file, foreign)):
                found = True
                yield file
    if not found:
        add_error(f"{path_text(path)} contains no .json or .jsonl files, and no dumps of jobs")


def _is_foreign(path: str, foreign: ForeignReader) -> bool:
    """Return whether a file in a directory is for the foreign reader. One that cannot be opened is not."""
    with suppress(OSError), open_checking_links(path) as file:
        return foreign.selects(file, path_text(path))
    return False


def retry_rejected(store: Store, cluster: str, now: float, batches: list[RejectedFile]) -> MergeReport:
    """Read rejected input again, after the user may have fixed its `.data` files. Invalid input is rejected again."""
    report = MergeReport()
    intake = Intake(cluster, store.limits)
    tried, kept = [], set()
    with sealing(store, now, report) as sealer:
        for batch in batches:
            rejections = list(batch.rejections())
            if not rejections or rejections[0].reader != "records":
                report.rejected += len(rejections)
                continue
            starts = [_PieceStart(rejection.data_line, rejection.line) for rejection in rejections]
            rejects = RejectionWriter(store.rejected, rejections[0].source, source_line=_SourceLines(starts))
            with open_regular(batch.data) as file, rejects:
                sealer.take(intake.records(file, rejects))
            report.rejected += rejects.count
            tried.append(batch)
            kept.update(rejects.ids)
    for batch in tried:
        if batch.id not in kept:
            batch.remove()
    return report


class _PieceStart(NamedTuple):
    """The first line of a rejected piece of input, in the `.data` file and in the original source."""

    data_line: int
    source_line: int | None


class _SourceLines:
    """Converts a line number of a `.data` file to the line number in the original source."""

    def __init__(self, starts: list[_PieceStart]) -> None:
        self._starts = starts

    def __call__(self, line: int) -> int:
        start = self._starts[bisect.bisect(self._starts, line, key=lambda start: start.data_line) - 1]
        return line - start.data_line + (start.source_line or 1)
