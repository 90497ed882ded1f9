"""One sampler on a thread of its own, so that its failing or hanging delays no other."""

import functools
import queue
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from collector.node.plan import Plan
from collector.node.sources import Node, Source, open_source
from spool.errors import explain
from spool.records.base import Attributes
from spool.report import Report
from spool.text import path_text

#: A thread cannot be killed. With this many stuck, the sampler is not tried again until one returns.
_MOST_STUCK = 3


@dataclass
class Outcome:
    name: str
    mark: float
    attributes: Attributes | Report | None = None
    problem: str | None = None


class _Worker(threading.Thread):
    def __init__(self, plan: Plan, node: Node, post: Callable[[Outcome], None]) -> None:
        super().__init__(name=plan.name, daemon=True)
        self._open = functools.partial(open_source, plan, node)
        self._source: Source | None = None
        self._post = post
        self.marks: queue.SimpleQueue[float | None] = queue.SimpleQueue()
        self.start()

    def run(self) -> None:
        with suppress(Exception, SystemExit):  # the first mark tries again, and reports
            self._source = self._open()
        while (mark := self.marks.get()) is not None:
            outcome = Outcome(self.name, mark)
            try:
                self._source = self._source or self._open()
                outcome.attributes = self._source.take(mark)
            except (Exception, SystemExit) as error:
                outcome.problem = path_text(f"sampler {self.name} failed: {explain(error)}")
                self._release()
            self._post(outcome)
        self._release()

    def _release(self) -> None:
        source, self._source = self._source, None
        with suppress(Exception, SystemExit):
            if source is not None:
                source.release()


class Slot:
    """Each `start` leads to one outcome: posted by the worker, or returned by `overdue`."""

    def __init__(self, plan: Plan, node: Node, post: Callable[[Outcome], None]) -> None:
        self.plan = plan
        self._new_worker = functools.partial(_Worker, plan, node, post)
        self._worker: _Worker | None = self._new_worker()
        self._stuck: list[_Worker] = []
        #: The mark in hand, and its deadline.
        self._busy: tuple[float, float] | None = None

    @property
    def deadline(self) -> float | None:
        """On the monotonic clock, while a sample is being taken."""
        return self._busy[1] if self._busy else None

    def start(self, mark: float) -> bool:
        """False if the mark is missed, because the sampler is still at an earlier one."""
        self._stuck = [worker for worker in self._stuck if worker.is_alive()]
        if self._busy or len(self._stuck) >= _MOST_STUCK:
            return False
        self._worker = self._worker or self._new_worker()
        self._busy = mark, time.monotonic() + self.plan.timeout
        self._worker.marks.put(mark)
        return True

    def accept(self, outcome: Outcome) -> bool:
        """Free the slot, unless this is the late outcome of a sample that was given up."""
        if self._busy is None or self._busy[0] != outcome.mark:
            return False
        self._busy = None
        return True

    def overdue(self) -> Outcome | None:
        if self._busy is None or time.monotonic() < self._busy[1] or self._worker is None:
            return None
        mark, self._busy = self._busy[0], None
        self._stuck.append(self._worker)
        self.close()
        self._worker = None
        name = self.plan.name
        return Outcome(name, mark, problem=f"sampler {name} did not answer within {self.plan.timeout:g} s")

    def close(self, wait_seconds: float = 0) -> None:
        """The sampler is released on its own thread, when that is free."""
        if self._worker is not None:
            self._worker.marks.put(None)
            self._worker.join(wait_seconds)
