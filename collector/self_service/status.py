"""Writing the status file, which tells readers how current the directories are, and the clusters' sizes."""

import time
from pathlib import Path

import msgspec

from collector.archive.digests import pack
from collector.archive.reader import Archive
from collector.jobs.cluster_history import ClusterHistory
from collector.jobs.tables.handover import Progress
from collector.self_service.content import published_clusters
from collector.self_service.files import FORMAT, STATUS, Status, replace_file
from collector.usage.history import cluster_histories
from spool.query import Query
from spool.records.times import HOUR
from spool.state import State

#: Values in the state file: the last status, when its histories are next computed, and whether all jobs have arrived.
_STATUS, _NEXT_HISTORIES, _IS_FILLED = "status", "next histories", "filled"
#: Computing the histories is followed by a pause that is this many times as long, if it takes more than a moment.
_CHEAP_SECONDS, _PAUSE_FACTOR = 0.1, 1000


def is_filled(state: State) -> bool:
    """Return whether all jobs of the handover's series have arrived."""
    return bool(state.get(_IS_FILLED))


def note_filled(state: State) -> None:
    state.put(_IS_FILLED, True)
    state.commit()


def write_status(archive: Archive, root: Path, state: State, progress: Progress | None, has_stale_jobs: bool) -> None:
    """Write the status if it has changed. `progress` is None if the directories lack some of the computed jobs."""
    status = Status(FORMAT, archive.own_cluster)
    if saved := state.get(_STATUS):
        status = msgspec.msgpack.decode(saved, type=Status)
    if progress and progress.time != status.time:
        clusters = published_clusters(archive)
        status.time = progress.time
        status.last_times = {name: time for name, time in progress.last_times.items() if name in clusters}
        if not 0 < state.get(_NEXT_HISTORIES, 0) - archive.now <= HOUR:
            status.histories = _histories(archive, state, status.last_times)
        state.put(_STATUS, msgspec.msgpack.encode(status))
    status.is_filled, status.has_stale_jobs = is_filled(state), has_stale_jobs
    path, data = root / STATUS, pack(status)
    if not path.exists() or path.read_bytes() != data:
        replace_file(path, data)


def _histories(archive: Archive, state: State, last_times: dict[str, float]) -> dict[str, ClusterHistory]:
    started = time.thread_time()
    histories = cluster_histories(archive, Query(), last_times)
    seconds = time.thread_time() - started
    state.put(_NEXT_HISTORIES, archive.now + min(_PAUSE_FACTOR * seconds, HOUR) if seconds > _CHEAP_SECONDS else 0)
    return histories
