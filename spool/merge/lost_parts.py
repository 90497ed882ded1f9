"""Restoring a lost or damaged part when its records arrive again, for example in a second import.

The manifest says how many records of each node were in each frame. The part is rewritten with that layout, and is
used only if it has the committed SHA-256.
"""

import functools
import hashlib
import logging
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from spool.archive.frames import Codec, Entry
from spool.archive.manifest import Frame, Part, part_name
from spool.archive.sealed import SealedHour
from spool.archive.tree import hour_directory
from spool.durable import Draft
from spool.sorter import Group, Sorter, sorted_unique

log = logging.getLogger(__name__)

#: Takes a node, and returns its incoming records that are in no intact part, in time order.
_MissingRecords = Callable[[str], list[Entry]]


def restore_lost_parts(archive: Path, cluster: str, hour: int, kinds: dict[str, list[Group]], sorter: Sorter) -> None:
    """Restore the hour's parts that can be rebuilt from the incoming records. The caller must hold the lock."""
    directory = hour_directory(archive, cluster, hour)
    for kind, groups in kinds.items():
        for commit, part in _open_hour(archive, cluster, hour).parts(kind):
            path = directory / part_name(kind, commit)
            if not _is_intact(path, part):
                missing = _missing_records(_open_hour(archive, cluster, hour), kind, path, groups, sorter)
                if _rewrite(path, part, missing):
                    log.info("Restored %s from records that arrived again", path)


def _open_hour(archive: Path, cluster: str, hour: int) -> SealedHour:
    """Open the hour and ignore damage. The commit that follows reports any damage that remains."""
    return SealedHour(archive, cluster, hour, Codec(), lambda _: None)


def _is_intact(path: Path, part: Part) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest() == part.sha256
    return False


def _missing_records(sealed: SealedHour, kind: str, lost: Path, groups: list[Group], sorter: Sorter) -> _MissingRecords:
    by_node = {group.node: group for group in groups}

    @functools.lru_cache(maxsize=1)
    def missing(node: str) -> list[Entry]:
        if node not in by_node:
            return []
        elsewhere = [piece for piece in sealed.slices(kind)[node] if piece.path != lost]
        return sorted_unique(kind, sorter.load(by_node[node]), sealed.identities(kind, elsewhere))

    return missing


def _rewrite(path: Path, part: Part, missing: _MissingRecords) -> bool:
    """Rewrite the part if the records give exactly the committed bytes. Return whether they did."""
    codec, digest, next_index = Codec(), hashlib.sha256(), Counter[str]()
    with Draft(path.parent) as draft:
        for frame in part.frames:
            entries = _frame_entries(frame, missing, next_index)
            if not entries:
                return False
            data, _ = codec.pack(entries, frame.nodes)
            draft.write(data)
            digest.update(data)
        if digest.hexdigest() != part.sha256:
            return False
        draft.publish(path.name)
    return True


def _frame_entries(frame: Frame, missing: _MissingRecords, next_index: Counter[str]) -> list[Entry]:
    """Return each node's next records for a frame, skipping those that are older than the frame."""
    entries = []
    for node, count in frame.nodes.items():
        records = missing(node)
        start = next_index[node]
        while start < len(records):
            seconds, _line = records[start]
            if seconds >= frame.first:
                break
            start += 1
        entries += records[start : start + count]
        next_index[node] = start + count
    return entries
