"""Reading the spool without a lock, while a merge may be emptying it.

Records move in only one direction: from a producer's file (which the merge may rename to claim it) to `_held`, and then
to the archive. A reader that looks in the same order cannot miss a record.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress

from spool.errors import JobspoolError
from spool.hints import SUFFIXES, FileNameHint, hint_of, unclaimed_name
from spool.intake.read import IgnoredRejections, Intake
from spool.mounts import HungMountError, run_unless_hung
from spool.producers import HELD, Producer, open_input, producers
from spool.records.record import Record
from spool.store import Store

_MAX_LISTINGS = 20
_BATCH_BYTES = 2 << 20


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
    intake = Intake(cluster, store.limits)
    for producer in producers(store.spool.readable(), lambda problem: on_problem(JobspoolError(problem))):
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
                if (is_unwanted_node and hint) or not wanted(name, hint):
                    continue
                try:
                    file, _ = open_input(name, producer.fd)
                    with file:
                        for record in intake.records(file, IgnoredRejections()):
                            if not is_unwanted_node and record.node == producer.name:
                                is_unwanted_node = not wants_node(record.node)
                            yield record
                except FileNotFoundError:
                    vanished = True
                except OSError as error:
                    on_problem(JobspoolError(f"{producer.label(name)}: {error.strerror}"))
            if is_repeat and not vanished:
                break


def input_names(producer: Producer) -> set[str]:
    """Return the names of a producer's finished files."""
    names = set()
    for entry in producer.entries():
        with suppress(FileNotFoundError):
            if entry.name[0] != "." and entry.name.endswith(SUFFIXES) and entry.is_file(follow_symlinks=False):
                names.add(entry.name)
    return names
