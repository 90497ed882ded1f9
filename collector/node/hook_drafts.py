"""Recovering the unfinished files (drafts) of hooks that were killed at their time limit."""

import os
import re
import stat
import time
from contextlib import suppress
from pathlib import Path

from spool.batch import deliver
from spool.producers import open_regular
from spool.records.base import KVPair
from spool.records.check import Checker, InvalidRecordError
from spool.records.record import Record, make_error
from spool.records.times import moment
from spool.store import Store

#: An `error` record that reports one lost hook record has this in its `meta.attrs`.
LOST_HOOK = KVPair("lost", "hook")

_DRAFT_NAME = re.compile(r"\.draft-[0-9]+-[0-9]+")
#: A draft of this age is abandoned. The hook either finishes it within 1.5 s or never does.
_ABANDONED_SECONDS = 10
#: The hook writes its record up to this text, and then runs `date` to add the time.
_TIME_FIELD_START = b',"time":"'
_MAX_DRAFT_BYTES = 1 << 16


def is_hook_draft(name: str) -> bool:
    return _DRAFT_NAME.fullmatch(name) is not None


def recover_hook_drafts(store: Store, cluster: str, node: str) -> None:
    """Write a record to the spool for each abandoned draft, then delete the draft. Raises OSError or JobspoolError.

    It is the hook's record if that can be completed, and otherwise an `error` record. It depends only on the draft, so
    a crash before the deletion causes an exact duplicate, which the merge removes.
    """
    outbox = store.outbox.readable()
    records = {}
    with suppress(FileNotFoundError):
        for name in filter(is_hook_draft, os.listdir(outbox)):
            path = outbox / name
            with suppress(FileNotFoundError, PermissionError):  # `doctor` reports an outbox with the wrong mode
                status = path.lstat()
                mtime = status.st_mtime
                if stat.S_ISREG(status.st_mode) and abs(time.time() - mtime) > _ABANDONED_SECONDS:
                    records[path] = _complete_draft(path, mtime, cluster) or _loss_record(path, mtime, cluster, node)
    deliver(store.spool, node, records.values())
    for path in records:
        path.unlink(missing_ok=True)


def _complete_draft(path: Path, mtime: float, cluster: str) -> Record | None:
    """Return the draft's record, with the file's time if it has none. Return None if the record is invalid."""
    with open_regular(path) as file:
        line = file.read(_MAX_DRAFT_BYTES).strip()
    if line.endswith(_TIME_FIELD_START):
        line += moment(mtime).strftime('%Y-%m-%dT%H:%M:%S.%fZ"}}}').encode()
    with suppress(InvalidRecordError):
        return Checker(cluster).check(line)
    return None


def _loss_record(path: Path, mtime: float, cluster: str, node: str) -> Record:
    detail = f"A hook record was lost: the hook was killed before it had written {path.name}"
    return make_error(cluster, node, mtime, detail, [LOST_HOOK])
