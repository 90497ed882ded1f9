"""Reading the spool without a lock, while a merge may be emptying it.

Records move in only one direction: from a producer's file (which the merge may rename to claim it) to `_held`, and then
to the archive. A reader that looks in the same order cannot miss a record.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Self

from spool.errors import JobspoolError
from spool.hints import SUFFIXES, FileNameHint, hint_of, unclaimed_name
from spool.intake.read import IgnoredRejections, Intake
from spool.mounts import HungMountError, run_unless_hung
from spool.producers import HELD, Producer, open_input, producers
from spool.records.record import Record
from spool.store import Store

_MAX_LISTINGS = 20
_BATCH_BYTES = 2 << 20


@dataclass
class _Listing:
    """The files of a producer's directory, all of which have hints."""

    names_by_hint: dict[FileNameHint, list[str]]
    #: Whether a record has shown that the directory belongs to the node of its name.
    is_of_node: bool = False


@dataclass(frozen=True)
class ListedStore(Store):
    """A store whose readers share one listing of the spool, for a short run of many queries.

    They miss no record that existed before the first query, but may miss later ones. That is because a file with a hint
    is never renamed: if it has vanished, its records are in `_held` or in the archive, which each query reads anew.

    A query is asked about a directory's files with one hint only until it rejects one. So it must not choose by name.
    """

    #: By producer. None for a directory that each query has to list itself.
    listings: dict[str, _Listing | None] = field(default_factory=dict, compare=False, repr=False)

    @classmethod
    def of(cls, store: Store) -> Self:
        return cls(store.outbox, store.spool, store.archive, store.rejected, store.state, store.limits)

    def listing_of(self, producer: Producer) -> _Listing | None:
        if producer.name not in self.listings:
            self.listings[producer.name] = None if producer.name == HELD else _reusable_listing(producer)
        return self.listings[producer.name]


def _reusable_listing(producer: Producer) -> _Listing | None:
    """Return a directory's listing, or None if it has a file without a hint, which the merge may rename."""
    names_by_hint: dict[FileNameHint, list[str]] = {}
    for name in sorted(input_names(producer) | input_names(producer)):  # one listing can miss a file that is renamed
        hint = hint_of(name)
        if hint is None:
            return None
        names_by_hint.setdefault(hint, []).append(name)
    return _Listing(names_by_hint)


def unsealed_records(
    store: Store,
    cluster: str,
    wanted: Callable[[str, FileNameHint | None], bool],
    on_problem: Callable[[JobspoolError], None],
    wants_node: Callable[[str], bool] = lambda _: True,
) -> Iterator[Record]:
    """Yield the records of the spool files for which `wanted(name, hint)` is true, including duplicates.

    Once a record shows that a directory belongs to an unwanted node, its other files are skipped if they have hints.
    A hung spool is passed to `on_problem` like an unreadable file, so that the reader can continue with the archive.
    """
    records = _records(store, cluster, wanted, on_problem, wants_node)
    try:
        while batch := run_unless_hung([store.spool], lambda: _next_batch(records)):
            yield from batch
    except HungMountError as error:
        on_problem(error)


def _next_batch(records: Iterator[Record]) -> list[Record]:
    batch, size = [], 0
    for record in records:
        batch.append(record)
        size += len(record.line)
        if size >= _BATCH_BYTES:
            break
    return batch


def _records(
    store: Store,
    cluster: str,
    wanted: Callable[[str, FileNameHint | None], bool],
    on_problem: Callable[[JobspoolError], None],
    wants_node: Callable[[str], bool],
) -> Iterator[Record]:
    reader = _DirectoryReader(Intake(cluster, store.limits), wanted, on_problem, wants_node)
    for producer in producers(store.spool.readable(), lambda problem: on_problem(JobspoolError(problem))):
        listing = store.listing_of(producer) if isinstance(store, ListedStore) else None
        yield from reader.listed_records(producer, listing) if listing else reader.current_records(producer)


@dataclass
class _DirectoryReader:
    intake: Intake
    wanted: Callable[[str, FileNameHint | None], bool]
    on_problem: Callable[[JobspoolError], None]
    wants_node: Callable[[str], bool]

    def current_records(self, producer: Producer) -> Iterator[Record]:
        """List a directory, and yield the records of its wanted files."""
        seen: set[str] = set()
        is_unwanted_node = False
        for listing in range(_MAX_LISTINGS):
            # A listing can miss a file under both of its names while it is being claimed. So always list again.
            names = input_names(producer) - seen
            is_repeat = listing > 0
            if is_repeat and producer.name != HELD:
                names = {name for name in names if unclaimed_name(name)}
            seen.update(names)
            vanished = False
            for name in sorted(names):
                hint = hint_of(name)
                if (is_unwanted_node and hint) or not self.wanted(name, hint):
                    continue
                try:
                    for record in self._file_records(producer, name):
                        if not is_unwanted_node and record.node == producer.name:
                            is_unwanted_node = not self.wants_node(record.node)
                        yield record
                except FileNotFoundError:
                    vanished = True
            if is_repeat and not vanished:
                break

    def listed_records(self, producer: Producer, listing: _Listing) -> Iterator[Record]:
        """Yield the records of the wanted files in an earlier listing."""
        for hint, names in listing.names_by_hint.items():
            for name in names:
                if not self.wanted(name, hint) or (listing.is_of_node and not self.wants_node(producer.name)):
                    break
                with suppress(FileNotFoundError):
                    for record in self._file_records(producer, name):
                        listing.is_of_node = listing.is_of_node or record.node == producer.name
                        yield record

    def _file_records(self, producer: Producer, name: str) -> Iterator[Record]:
        """Raises FileNotFoundError, and reports other errors."""
        try:
            file, _ = open_input(name, producer.fd)
            with file:
                yield from self.intake.records(file, IgnoredRejections())
        except FileNotFoundError:
            raise
        except OSError as error:
            self.on_problem(JobspoolError(f"{producer.label(name)}: {error.strerror}"))


def input_names(producer: Producer) -> set[str]:
    """Return the names of a producer's finished files."""
    names = set()
    for entry in producer.entries():
        with suppress(FileNotFoundError):
            if entry.name[0] != "." and entry.name.endswith(SUFFIXES) and entry.is_file(follow_symlinks=False):
                names.add(entry.name)
    return names
