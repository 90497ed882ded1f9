"""The drafts of hooks that were killed at their time limit: recovering their records, or recording the loss."""

import os
import re
import stat
import time
from contextlib import suppress
from pathlib import Path

from spool.batch import deliver
from spool.producers import open_regular
from spool.records.base import KVPair
from spool.records.check import Checker, RefusedError
from spool.records.record import Record, make_error
from spool.records.times import moment
from spool.store import Store

#: In the `meta.attrs` of the `error` record that stands for one lost hook record.
LOST_HOOK = KVPair("lost", "hook")

_DRAFT = re.compile(r"\.draft-[0-9]+-[0-9]+")
#: The hook finishes its draft within 1.5 s, or never.
_ABANDONED_SECONDS = 10
#: The hook writes all that it knows, up to here, before it runs `date`.
_BEFORE_THE_TIME = b',"time":"'
_MOST_BYTES = 1 << 16


def is_hook_draft(name: str) -> bool:
    return _DRAFT.fullmatch(name) is not None


def recover_hook_drafts(store: Store, cluster: str, node: str) -> None:
    """Put a record for each abandoned draft into the spool, and remove the draft. Raises OSError, JobspoolError.

    Each record depends on its draft alone, so a crash before the removal makes only a copy that the merge drops.
    """
    outbox = store.outbox.readable()
    records = {}
    with suppress(FileNotFoundError):
        for path in (outbox / name for name in os.listdir(outbox) if is_hook_draft(name)):
            with suppress(FileNotFoundError, PermissionError):  # `doctor` reports an outbox with the wrong mode
                status = path.lstat()
                written = status.st_mtime
                if stat.S_ISREG(status.st_mode) and abs(time.time() - written) > _ABANDONED_SECONDS:
                    records[path] = _recovered(path, written, cluster) or _loss(path, written, cluster, node)
    deliver(store.spool, node, records.values())
    for path in records:
        path.unlink(missing_ok=True)


def _recovered(path: Path, written: float, cluster: str) -> Record | None:
    with open_regular(path) as file:
        line = file.read(_MOST_BYTES).strip()
    if line.endswith(_BEFORE_THE_TIME):
        line += moment(written).strftime('%Y-%m-%dT%H:%M:%S.%fZ"}}}').encode()
    with suppress(RefusedError):
        return Checker(cluster).check(line)
    return None


def _loss(path: Path, written: float, cluster: str, node: str) -> Record:
    detail = f"a hook was stopped before it had written its record ({path.name})"
    return make_error(cluster, node, written, detail, [LOST_HOOK])
