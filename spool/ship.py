"""Moving the files of a machine's outbox to the spool."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from spool.durable import Draft
from spool.errors import JobspoolError, explain
from spool.hints import SUFFIXES, FileNameHint, claimed_name, hint_of, hinted_name
from spool.producers import open_regular
from spool.report import Report
from spool.store import Store

_BUNDLE_BYTES = 4 << 20


def waiting_files(outbox: Path) -> list[str]:
    """Return the names of the finished files in the outbox, oldest hour first."""
    with suppress(FileNotFoundError):
        return sorted(name for name in os.listdir(outbox) if name[0] != "." and name.endswith(SUFFIXES))
    return []


def ship(store: Store, producer: str, hold_back: Callable[[str], bool] | None = None) -> Report:
    """Move the outbox's files to the spool, except those for which `hold_back` is true.

    Files of the same hours are joined into one. A file is deleted only when its copy is durable. So a crash can cause
    a duplicate, which the merge removes.
    """
    report = Report()
    try:
        outbox = store.outbox.readable()
        bundles: dict[object, list[str]] = {}
        for name in waiting_files(outbox):
            if hold_back and hold_back(name):
                continue
            hint = _joinable_hint(name)
            key = (hint.first_hour, hint.last_hour) if hint else name
            bundles.setdefault(key, []).append(name)
        for names in bundles.values():
            while names:
                handled = _ship_bundle(store, producer, names, report)
                names = names[handled:]
    except (OSError, JobspoolError) as error:
        report.add_error(f"Cannot move files to the spool, so they stay in the outbox: {explain(error)}")
    return report


def _joinable_hint(name: str) -> FileNameHint | None:
    """Return a file's hint if the file can be joined with others, which a compressed one cannot."""
    return hint_of(name) if name.endswith(".jsonl") else None


def _ship_bundle(store: Store, producer: str, names: list[str], report: Report) -> int:
    """Join the first few files into one spool file and delete them. Return how many names were handled."""
    outbox = store.outbox.path
    hint = _joinable_hint(names[0])
    copied = []
    handled = lines = 0
    with Draft(store.spool.subdirectory(producer)) as draft:
        report.clock_offset = draft.clock_offset()
        while handled < len(names) and draft.size < _BUNDLE_BYTES:
            name = names[handled]
            handled += 1
            try:
                with open_regular(outbox / name) as file:
                    data = file.read()
            except FileNotFoundError:
                continue
            except OSError as error:
                report.add_error(explain(error))
                continue
            lines += data.count(b"\n")
            if hint and data and not data.endswith(b"\n"):
                data += b"\n"
            draft.write(data)
            copied.append(name)
        if copied:
            draft.publish(hinted_name(_combined_hint(hint, copied)) if hint else claimed_name(names[0]))
    store.spool.readable()  # fails if it was unmounted meanwhile, and the copy went into the mount point
    for name in copied:
        (outbox / name).unlink(missing_ok=True)
    report.records += lines
    return handled


def _combined_hint(first: FileNameHint, names: list[str]) -> FileNameHint:
    """Return the hint for the joined files. If one of them may hold any type, so may the result."""
    kinds = [hint.kinds for name in names if (hint := hint_of(name))]
    return first._replace(kinds=frozenset[str]().union(*kinds) if all(kinds) else frozenset())
