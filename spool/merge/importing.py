"""Sealing records from files that are not in the spool: other people's files, and earlier refusals."""

import bisect
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, cast

from spool.archive.commit import writing
from spool.archive.tree import JOURNAL, ORIGINS, TARGETS
from spool.control import waiting_for_locks
from spool.errors import explain
from spool.follow.guard import open_guarded
from spool.intake.read import Intake
from spool.merge.due import everything_due
from spool.merge.merge import recover
from spool.merge.sealer import Sealer
from spool.producers import open_regular
from spool.rejected import Rejected, Rejects
from spool.report import Merged
from spool.store import Store
from spool.text import path_text

_SUFFIXES = tuple(plain + packed for plain in (".json", ".jsonl", ".ndjson") for packed in ("", ".gz", ".zst"))


@contextmanager
def sealing(store: Store, now: float, report: Merged, even_pruned: bool = True) -> Iterator[Sealer]:
    """What the sealer takes is durable when the block ends."""
    with (
        waiting_for_locks(),
        writing(store) as archive,
        Sealer(store, archive, everything_due(now, even_pruned), report) as sealer,
    ):
        recover(archive, report)
        yield sealer
        sealer.seal()


def import_records(store: Store, cluster: str, now: float, inputs: Iterable[Path | BinaryIO]) -> Merged:
    """Seal the records of files, directories of files and streams. None of them is changed."""
    report = Merged()
    intake = Intake(cluster, store.limits)
    paths, streams = [], []
    for given in inputs:
        if isinstance(given, Path):
            paths.append(given)
        else:  # copied first, so that a slow pipe does not hold the lock
            streams.append(_copy(given, store))

    named = set(paths)
    with sealing(store, now, report) as sealer:

        def take(file: BinaryIO, source: str) -> None:
            with file, Rejects(store.rejected, source) as rejects:
                sealer.take(intake.records(file, rejects))
            report.rejected += rejects.count

        for stream in streams:
            take(stream, "standard input")
        for path in (file for top in paths for file in _files(top, report)):
            try:
                take(
                    open_regular(os.path.realpath(path)) if path in named else open_guarded(str(path)),
                    path_text(os.path.abspath(path)),
                )
            except OSError as error:
                report.add_error(path_text(explain(error)))
    return report


def _copy(stream: BinaryIO, store: Store) -> BinaryIO:
    copy = tempfile.TemporaryFile(prefix=".scratch-", dir=store.archive.writable())  # noqa: SIM115
    shutil.copyfileobj(stream, copy)
    copy.seek(0)
    return cast(BinaryIO, copy)


def _files(path: Path, report: Merged) -> Iterator[Path]:
    if not path.is_dir():
        yield path
        return
    found = False
    for directory, directories, names in os.walk(
        path, onerror=lambda error: report.add_error(path_text(explain(error)))
    ):
        directories[:] = sorted(
            name for name in directories if name[0] != "." and name not in (JOURNAL, ORIGINS, TARGETS)
        )
        for name in sorted(names):
            if name.endswith(_SUFFIXES) and not name.startswith((".", "manifest.", "_origin.")):
                found = True
                yield Path(directory, name)
    if not found:
        report.add_error(f"{path_text(path)} holds no .json or .jsonl files")


def retry_rejected(store: Store, cluster: str, now: float, batches: list[Rejected]) -> Merged:
    """Try refused records again, perhaps mended in their `.data` files. What still fails is kept anew."""
    report = Merged()
    intake = Intake(cluster, store.limits)
    tried, kept = [], set()
    with sealing(store, now, report) as sealer:
        for batch in batches:
            refusals = list(batch.refusals())
            if not refusals or refusals[0].reader != "records":
                report.rejected += len(refusals)
                continue
            places = [(refusal.data_line, refusal.line) for refusal in refusals]
            rejects = Rejects(store.rejected, refusals[0].source, source_line=_SourceLines(places))
            with open_regular(batch.data) as file, rejects:
                sealer.take(intake.records(file, rejects))
            report.rejected += rejects.count
            tried.append(batch)
            kept.update(rejects.ids)
    for batch in tried:
        if batch.id not in kept:
            batch.remove()
    return report


class _SourceLines:
    """From a line of a `.data` file to the line of the source that it came from."""

    def __init__(self, places: list[tuple[int, int | None]]) -> None:
        self._places = places

    def __call__(self, line: int) -> int:
        data_line, source_line = self._places[bisect.bisect(self._places, line, key=lambda p: p[0]) - 1]
        return line - data_line + (source_line or 1)
