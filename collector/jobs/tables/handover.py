"""The queue through which the query tables hand the jobs that they have computed to the self-service directories.

It is a state file of its own, which each side locks only briefly. So a file system that hangs on one side does not stop
the other. It has at most one item for each job.

The items form a *series*, which starts with all jobs and continues with each change. If either side has lost its state,
a new series begins.
"""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NamedTuple, TypeVar

import msgspec
import zstandard
from msgspec import Struct

from collector.jobs.attempt_usage import AttemptUsage
from collector.jobs.rows import AttemptRow
from collector.jobs.span import AnalysisWindow
from spool.control import waiting_for_locks
from spool.state import StaleStateError, State, with_state
from spool.store import Store

T = TypeVar("T")

#: A cluster's full name and a job ID.
JobKey = tuple[str, str]

_SCHEMA = """
CREATE TABLE item (number INTEGER PRIMARY KEY AUTOINCREMENT, cluster TEXT, job TEXT, data BLOB, UNIQUE (cluster, job));
-- The jobs that the receiver needs again.
CREATE TABLE wanted (cluster TEXT, job TEXT, PRIMARY KEY (cluster, job)) WITHOUT ROWID;
"""
#: Values in the file: the series, whether it has a receiver, the last `Progress`, and whether it has had all jobs.
_SERIES, _IS_JOINED, _PROGRESS, _HAS_ALL = "series", "joined", "progress", "has all"
_LOCK_WAIT_SECONDS = 60
_MAX_BYTES_AT_A_TIME = 8 << 20


class ComputedJob(Struct, array_like=True):
    """All attempts of one job ID. It has none if the job is gone."""

    rows: list[AttemptRow] = []
    #: The uid that the scheduler recorded for each row.
    uids: list[int | None] = []
    #: The usage of each row, with its whole lifecycle and its plots. It is empty if that cannot be encoded.
    usages: list[AttemptUsage] = []
    window: AnalysisWindow | None = None
    #: Whether its figures still change with the time alone.
    follows_clock: bool = False


class Item(NamedTuple):
    number: int
    key: JobKey
    job: ComputedJob


class Progress(Struct):
    """The state of the tables when they were last published."""

    time: float
    #: The time up to which each cluster has records.
    last_times: dict[str, float]
    #: False while the older jobs of a new series are still to come.
    has_all_jobs: bool = False


class _Encoded(Struct, array_like=True):
    #: The job without its usages. It is JSON, which has numbers of any size.
    job: bytes
    usages: bytes


_decode = msgspec.msgpack.Decoder(_Encoded).decode
_decode_job = msgspec.json.Decoder(ComputedJob).decode
_decode_usages = msgspec.msgpack.Decoder(list[AttemptUsage]).decode


def _encoded(job: ComputedJob) -> bytes:
    usages = b""
    with suppress(OverflowError):  # a number of over 64 bits
        usages = msgspec.msgpack.encode(job.usages)
    return msgspec.msgpack.encode(_Encoded(msgspec.json.encode(msgspec.structs.replace(job, usages=[])), usages))


def _decoded(data: bytes) -> ComputedJob:
    encoded = _decode(data)
    job = _decode_job(encoded.job)
    with suppress(msgspec.DecodeError):  # they were left out, or have a time outside the years 1 to 9999
        job.usages = _decode_usages(encoded.usages)
    for usage in job.usages:
        usage.share_timelines()
    return job


class Handover:
    """A method that takes a series does nothing if another has begun."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def _in_file(self, work: Callable[[State], T]) -> T:
        with waiting_for_locks(_LOCK_WAIT_SECONDS):
            return with_state(self._store, "handover", _SCHEMA, work)

    # For the query tables.

    def continue_or_begin(self, series: str | None) -> str:
        """Return this series if it can be continued. Otherwise begin a new one, to which all jobs must be added."""

        def work(state: State) -> str:
            if series is None or state.get(_SERIES) != series:
                for table in ("item", "wanted", "value"):
                    state.execute(f"DELETE FROM {table}")
                state.put(_SERIES, os.urandom(8).hex())
            return str(state.get(_SERIES))

        return self._in_file(work)

    def pass_wanted_to(self, save: Callable[[list[JobKey]], None]) -> None:
        """Call `save` with the jobs that are needed again, and then forget them."""

        def work(state: State) -> None:
            save(state.execute("SELECT cluster, job FROM wanted").fetchall())
            state.execute("DELETE FROM wanted")

        self._in_file(work)

    def add(self, jobs: Iterable[tuple[JobKey, ComputedJob]]) -> None:
        compress = zstandard.ZstdCompressor(1, write_checksum=True).compress
        items = [(*key, compress(_encoded(job))) for key, job in jobs]
        self._in_file(lambda state: state.executemany("REPLACE INTO item VALUES (NULL, ?, ?, ?)", items))

    def note_progress(self, progress: Progress) -> None:
        self._in_file(lambda state: state.put(_PROGRESS, msgspec.msgpack.encode(progress)))

    def note_all_added(self) -> None:
        """Note that the series has been given every job."""
        self._in_file(lambda state: state.put(_HAS_ALL, True))

    def count_waiting(self) -> int:
        return self._in_file(lambda state: int(state.execute("SELECT count(*) FROM item").fetchone()[0]))

    # For the receiver.

    def join(self, series: str | None) -> str | None:
        """Return this series if it is the current one, or else a new one that the caller gets from its start.

        If there is neither, ask for a new one and return None.
        """

        def work(state: State) -> str | None:
            if state.get(_SERIES) != series and state.get(_IS_JOINED):
                state.put(_SERIES, None)
            state.put(_IS_JOINED, True)
            current: str | None = state.get(_SERIES)
            return current

        return self._in_file(work)

    def oldest(self, series: str, count: int) -> tuple[list[Item], Progress | None]:
        """Return some items. If no more remain than those, also return how far the tables have got."""

        def work(state: State) -> tuple[list[Item], Progress | None]:
            items: list[Item] = []
            if state.get(_SERIES) != series:
                return items, None
            size, decompress = 0, zstandard.ZstdDecompressor().decompress
            for number, cluster, job_id, data in state.execute("SELECT * FROM item ORDER BY number"):
                if len(items) == count or size > _MAX_BYTES_AT_A_TIME:
                    return items, None
                size += len(data)
                try:
                    items.append(Item(number, (cluster, job_id), _decoded(decompress(data))))
                except (zstandard.ZstdError, msgspec.DecodeError) as error:
                    raise StaleStateError(f"the file is damaged ({error})") from None
            if (saved := state.get(_PROGRESS)) is None:
                return items, None
            progress = msgspec.msgpack.decode(saved, type=Progress)
            progress.has_all_jobs = bool(state.get(_HAS_ALL))
            return items, progress

        return self._in_file(work)

    def remove(self, series: str, items: list[Item]) -> None:
        """Remove the items, but not newer ones of the same jobs."""

        def work(state: State) -> None:
            if items and state.get(_SERIES) == series:
                state.execute("DELETE FROM item WHERE number <= ?", (items[-1].number,))

        self._in_file(work)

    def ask_again(self, keys: list[JobKey]) -> None:
        if keys:
            self._in_file(lambda state: state.executemany("INSERT OR IGNORE INTO wanted VALUES (?, ?)", keys))
