"""Moving a machine's outbox to the spool."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from spool.durable import Draft
from spool.errors import JobspoolError, explain
from spool.hints import SUFFIXES, Hint, claimed_name, hint_of, hinted_name
from spool.producers import open_regular
from spool.report import Report
from spool.store import Store

_BUNDLE_BYTES = 4 << 20


def waiting_files(outbox: Path) -> list[str]:
    """The oldest hour first."""
    with suppress(FileNotFoundError):
        return sorted(name for name in os.listdir(outbox) if name[0] != "." and name.endswith(SUFFIXES))
    return []


def ship(store: Store, producer: str, hold_back: Callable[[str], bool] | None = None) -> Report:
    """Files of one hour go as one. Each leaves once its copy is durable; a crash makes a harmless double."""
    report = Report()
    try:
        outbox = store.outbox.readable()
        bundles: dict[object, list[str]] = {}
        for name in waiting_files(outbox):
            if hold_back and hold_back(name):
                continue
            hint = hint_of(name) if name.endswith(".jsonl") else None
            bundles.setdefault(hint[:2] if hint else name, []).append(name)
        for names in bundles.values():
            while names:
                names = names[_ship_some(store, producer, names, report) :]
    except (OSError, JobspoolError) as error:
        report.add_error(f"the outbox keeps its files for now: {explain(error)}")
    return report


def _ship_some(store: Store, producer: str, names: list[str], report: Report) -> int:
    """Returns how many of the names it has dealt with."""
    outbox, directory = store.outbox.path, store.spool.subdirectory(producer)
    hint = hint_of(names[0]) if names[0].endswith(".jsonl") else None
    taken, count, lines = [], 0, 0
    with Draft(directory) as draft:
        report.clock_offset = draft.clock_offset()
        while count < len(names) and draft.size < _BUNDLE_BYTES:
            name, count = names[count], count + 1
            try:
                with open_regular(outbox / name) as file:
                    data = file.read()
            except FileNotFoundError:
                continue
            except OSError as error:
                report.add_error(explain(error))
                continue
            draft.write(data + b"\n" if hint and data[-1:] not in b"\n" else data)
            taken.append(name)
            lines += data.count(b"\n")
        if taken:
            draft.publish(hinted_name(_joined(hint, taken)) if hint else claimed_name(names[0]))
    store.spool.readable()  # had it been unmounted meanwhile, the copy would lie in the mount point
    for name in taken:
        (outbox / name).unlink(missing_ok=True)
    report.records += lines
    return count


def _joined(hours: Hint, names: list[str]) -> Hint:
    kinds = [hint.kinds for name in names if (hint := hint_of(name))]
    return hours._replace(kinds=frozenset[str]().union(*kinds) if all(kinds) else frozenset())
