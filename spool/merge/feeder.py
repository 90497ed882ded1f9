"""Reading the producers' files that are due into the sealer."""

import itertools
import os
import stat
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

from spool.control import stop_requested
from spool.durable import DRAFT_PREFIX
from spool.errors import explain
from spool.hints import SUFFIXES, claimed_name, hint_of, unclaimed_name
from spool.intake.read import Intake
from spool.merge.consumed import Consumed
from spool.merge.due import Due
from spool.merge.packing import Result, Setting, Task
from spool.merge.sealer import Sealer
from spool.merge.workers import TASK_NAMES, Workers
from spool.producers import Producer, open_input, producers, special_kind
from spool.records.times import DAY
from spool.rejected import Rejects
from spool.report import Merged
from spool.store import Store

_NAMES_AT_ONCE = 50_000
#: Workers take a moment to start, so that waits until a pass has read this much.
WORKERS_BYTES = 8 << 20


@dataclass
class Feeder:
    store: Store
    cluster: str
    due: Due
    now: float
    report: Merged
    sealer: Sealer
    consumed: Consumed
    #: The bytes that one producer may put into the pass.
    budget: float

    def __post_init__(self) -> None:
        self._intake = Intake(self.cluster, self.store.limits)
        self._spent: Counter[str] = Counter()
        self._total = 0

    def feed(self, worker_count: int) -> None:
        spool, workers = self.store.spool.path, None
        with ExitStack() as stack:
            for producer in producers(spool, self.report.add_error):
                for names in self._claimed(producer):
                    if workers is None and worker_count > 1 and self._total >= WORKERS_BYTES:
                        setting = Setting(spool, self.cluster, self.store.limits, self.due)
                        workers = stack.enter_context(Workers(setting, worker_count))
                    if workers is None:
                        self._feed_files(producer, names)
                    else:
                        self._take(workers.give(Task(producer.name, names)))
                self.sealer.lull()
            self._take(workers.drain() if workers else ())

    def _must_wait(self, producer: Producer) -> bool:
        waits = stop_requested() or self._spent[producer.name] >= self.budget
        self.report.behind |= waits
        return waits

    def _claimed(self, producer: Producer) -> Iterator[list[str]]:
        """Names that nobody else will write to, some at a time."""
        names = self._due_names(producer)
        while some := sorted(itertools.islice(names, _NAMES_AT_ONCE)):
            for at in range(0, len(some), TASK_NAMES):
                if self._must_wait(producer):
                    return
                yield [claimed for name in some[at : at + TASK_NAMES] if (claimed := self._claim(producer, name))]

    def _claim(self, producer: Producer, name: str) -> str | None:
        if hint_of(name) or unclaimed_name(name) is not None:
            return name
        with self._leaving(producer, name):
            os.rename(name, claimed := claimed_name(name), src_dir_fd=producer.fd, dst_dir_fd=producer.fd)
            return claimed
        return None

    @contextmanager
    def _leaving(self, producer: Producer, name: str) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            pass
        except OSError as error:
            self.report.add_error(f"{producer.label(_source(name))} is left in the spool: {error.strerror}")

    def _take(self, ended: Iterable[tuple[Task, Result]]) -> None:
        for task, result in ended:
            self.sealer.take(result.not_due)
            self.sealer.adopt(result.groups)
            for name, size in result.sizes.items():
                self._note_read(task.producer, name, size)
            if left := [name for name in task.names if name not in result.sizes]:
                with suppress(FileNotFoundError), Producer(self.store.spool.path, task.producer) as producer:
                    self._feed_files(producer, left)

    def _feed_files(self, producer: Producer, names: list[str]) -> None:
        for name in itertools.takewhile(lambda _: not self._must_wait(producer), names):
            with self._leaving(producer, name):
                file, size = open_input(name, producer.fd)
                with file, Rejects(self.store.rejected, producer.label(_source(name))) as rejects:
                    self.sealer.take(self._intake.records(file, rejects))
                self.report.rejected += rejects.count
                self._note_read(producer.name, name, size)

    def _note_read(self, producer: str, name: str, size: int) -> None:
        self.consumed.add(producer, name, None if hint_of(name) else size)
        self._spent[producer] += size
        self._total += size

    def _due_names(self, producer: Producer) -> Iterator[str]:
        try:
            for entry in producer.entries():
                with suppress(FileNotFoundError):
                    if self._is_due(producer, entry):
                        yield entry.name
        except OSError as error:
            self.report.add_error(f"{producer.label('')} could not be gone through: {explain(error)}")

    def _is_due(self, producer: Producer, entry: os.DirEntry[str]) -> bool:
        name = entry.name
        if name[0] == ".":
            # A crashed writer's draft is never the only copy: its input goes only after the rename.
            if name.startswith(DRAFT_PREFIX) and entry.stat(follow_symlinks=False).st_mtime < self.now - DAY:
                os.unlink(name, dir_fd=producer.fd)
            return False
        if not entry.is_file(follow_symlinks=False):
            self._refuse_special(producer, name)
            return False
        hint = hint_of(name)
        return self.due.file(hint) if hint else name.endswith(SUFFIXES)

    def _refuse_special(self, producer: Producer, name: str) -> None:
        mode = os.lstat(name, dir_fd=producer.fd).st_mode
        if stat.S_ISDIR(mode) or stat.S_ISREG(mode):
            return
        target = os.readlink(name, dir_fd=producer.fd) if stat.S_ISLNK(mode) else ""
        with Rejects(self.store.rejected, producer.label(name), reader="none") as rejects:
            rejects.refuse_file(f"it is {special_kind(mode)}, and only regular files are read", [os.fsencode(target)])
        self.report.rejected += 1
        os.unlink(name, dir_fd=producer.fd)


def _source(name: str) -> str:
    """What its producer called it."""
    return unclaimed_name(name) or name
