"""One merge of the spool."""

import itertools
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from spool.archive.commit import settle, writing
from spool.archive.journal import journalled_clusters
from spool.durable import DRAFT_PREFIX
from spool.errors import DamageError, explain
from spool.hints import SUFFIXES, claimed_name, hint_of, unclaimed_name
from spool.intake.read import Intake
from spool.merge.consumed import Consumed
from spool.merge.due import Due, due_now, everything_due, remember_sealed
from spool.merge.sealer import Sealer
from spool.producers import Producer, open_regular, producers, special_kind
from spool.records.times import DAY
from spool.rejected import Rejects
from spool.report import Merged
from spool.store import Store

_NAMES_AT_ONCE = 50_000


def merge(
    store: Store,
    cluster: str,
    now: float,
    *,
    flush: bool = False,
    grace_seconds: float = 600,
    wait_seconds: float = 0,
    stopping: Callable[[], bool] = lambda: False,
) -> Merged:
    """Seal what is due. `cluster` is for records that name none. Raises BusyError."""
    report = Merged()
    spool = store.spool.readable()
    with writing(store, wait_seconds) as archive:
        recover(archive, report)
        due = everything_due(now) if flush else due_now(store, now, grace_seconds)
        with (
            Consumed(spool, archive, report.complain) as consumed,
            Sealer(store, archive, due, report, consumed.remove_all) as sealer,
        ):
            feeder = _Feeder(store, Intake(cluster, store.limits), due, now, report, sealer, consumed)
            for producer in producers(spool, report.complain):
                feeder.feed(producer, None if flush else store.limits.pass_bytes, stopping)
                sealer.lull()
            sealer.seal()
        if not flush and not report.behind:
            remember_sealed(store, due, report.hours, now)
    return report


def recover(archive: Path, report: Merged) -> None:
    for cluster in journalled_clusters(archive):
        try:
            settle(archive, cluster)
        except (OSError, DamageError) as error:
            report.complain(f"an unfinished commit of {cluster} could not be settled: {explain(error)}")


class _Feeder:
    """Reads the producers' files that are due into the sealer."""

    def __init__(
        self, store: Store, intake: Intake, due: Due, now: float, report: Merged, sealer: Sealer, consumed: Consumed
    ) -> None:
        self._store = store
        self._intake = intake
        self._due = due
        self._now = now
        self._report = report
        self._sealer = sealer
        self._consumed = consumed

    def feed(self, producer: Producer, budget: int | None, stopping: Callable[[], bool]) -> None:
        spent = 0
        names = self._due_names(producer)
        while some := sorted(itertools.islice(names, _NAMES_AT_ONCE)):
            for name in some:
                if stopping() or (budget is not None and spent >= budget):
                    self._report.behind = True
                    return
                try:
                    spent += self._feed_file(producer, name)
                except FileNotFoundError:
                    pass
                except OSError as error:
                    self._report.complain(f"{producer.label(name)} is left in the spool: {error.strerror}")

    def _due_names(self, producer: Producer) -> Iterator[str]:
        try:
            for entry in producer.entries():
                with suppress(FileNotFoundError):
                    if self._is_due(producer, entry):
                        yield entry.name
        except OSError as error:
            self._report.complain(f"{producer.label('')} could not be gone through: {explain(error)}")

    def _is_due(self, producer: Producer, entry: os.DirEntry[str]) -> bool:
        name = entry.name
        if name[0] == ".":
            # A crashed writer's draft is never the only copy: its input goes only after the rename.
            if name.startswith(DRAFT_PREFIX) and entry.stat(follow_symlinks=False).st_mtime < self._now - DAY:
                os.unlink(name, dir_fd=producer.fd)
            return False
        if not entry.is_file(follow_symlinks=False):
            self._refuse_special(producer, name)
            return False
        hint = hint_of(name)
        return self._due.file(hint) if hint else name.endswith(SUFFIXES)

    def _refuse_special(self, producer: Producer, name: str) -> None:
        mode = os.lstat(name, dir_fd=producer.fd).st_mode
        if stat.S_ISDIR(mode) or stat.S_ISREG(mode):
            return
        target = os.readlink(name, dir_fd=producer.fd) if stat.S_ISLNK(mode) else ""
        with Rejects(self._store.rejected, producer.label(name), reader="none") as rejects:
            rejects.refuse_file(f"it is {special_kind(mode)}, and only regular files are read", [os.fsencode(target)])
        self._report.rejected += 1
        os.unlink(name, dir_fd=producer.fd)

    def _feed_file(self, producer: Producer, name: str) -> int:
        ours = hint_of(name) is not None
        source = name if ours else unclaimed_name(name)
        if source is None:
            source, name = name, claimed_name(name)
            os.rename(source, name, src_dir_fd=producer.fd, dst_dir_fd=producer.fd)
        with open_regular(name, producer.fd) as file:
            size = os.fstat(file.fileno()).st_size
            with Rejects(self._store.rejected, producer.label(source)) as rejects:
                self._sealer.take(self._intake.records(file, rejects))
        self._report.rejected += rejects.count
        self._consumed.add(producer.name, name, None if ours else size)
        return size
