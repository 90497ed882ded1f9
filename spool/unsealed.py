"""Reading the spool without a lock, while a merge may be emptying it.

Records only move one way: from a producer's file, perhaps renamed by a claim, to `_held`, to the archive.
Looking in that same order cannot miss one.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress

from spool.errors import JobspoolError
from spool.hints import SUFFIXES, Hint, hint_of, unclaimed_name
from spool.intake.read import Intake, Unkept
from spool.mounts import HungMountError, run_unless_hung
from spool.producers import HELD, Producer, open_input, producers
from spool.records.record import Record
from spool.store import Store

_MOST_LISTINGS = 20
_BATCH_BYTES = 2 << 20


def unsealed_records(
    store: Store,
    cluster: str,
    wanted: Callable[[str, Hint | None], bool],
    on_problem: Callable[[JobspoolError], None],
    wants_node: Callable[[str], bool] = lambda _: True,
) -> Iterator[Record]:
    """The records of the files whose names are `wanted`, copies included.

    Once a directory proves to be that of a node that is not wanted, its other files with our names are passed over.
    A spool that hangs is a problem like an unreadable file, so that a reader goes on with the archive.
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
    wanted: Callable[[str, Hint | None], bool],
    on_problem: Callable[[JobspoolError], None],
    wants_node: Callable[[str], bool],
) -> Iterator[Record]:
    intake = Intake(cluster, store.limits)
    for producer in producers(store.spool.readable(), lambda problem: on_problem(JobspoolError(problem))):
        seen: set[str] = set()
        others = False
        for listing in range(_MOST_LISTINGS):
            # A listing can miss a file under both names while it is claimed, so there is always a second.
            names = [
                n for n in input_names(producer) - seen if not listing or producer.name == HELD or unclaimed_name(n)
            ]
            seen.update(names)
            vanished = False
            for name in sorted(names):
                hint = hint_of(name)
                if (others and hint) or not wanted(name, hint):
                    continue
                try:
                    with open_input(name, producer.fd)[0] as file:
                        for record in intake.records(file, Unkept()):
                            others = others or (record.node == producer.name and not wants_node(record.node))
                            yield record
                except FileNotFoundError:
                    vanished = True
                except OSError as error:
                    on_problem(JobspoolError(f"{producer.label(name)}: {error.strerror}"))
            if listing and not vanished:
                break


def input_names(producer: Producer) -> set[str]:
    """Return the names of a producer's finished files."""
    names = set()
    for entry in producer.entries():
        with suppress(FileNotFoundError):
            if entry.name[0] != "." and entry.name.endswith(SUFFIXES) and entry.is_file(follow_symlinks=False):
                names.add(entry.name)
    return names
