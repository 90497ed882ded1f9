"""Running one sampler on its own thread, so that it delays no other sampler when it fails or hangs."""

import functools
import queue
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from collector.node.plan import SamplerPlan
from collector.node.record_samplers import NodeContext, RecordSampler, SamplerOutput, create_sampler
from spool.errors import explain
from spool.records.base import Attributes
from spool.report import Report
from spool.text import path_text

#: A thread cannot be killed. When this many have hung, the sampler is not run again until one of them returns.
_MAX_HUNG_THREADS = 3


@dataclass
class SampleResult:
    """The result of one attempt to take a sample."""

    sampler: str
    sample_time: float
    #: What `RecordSampler.take` returned.
    output: Attributes | SamplerOutput | Report | None = None
    error: str | None = None

    @property
    def records(self) -> list[Attributes]:
        """The records that the agent must write."""
        if isinstance(self.output, SamplerOutput):
            return self.output.records
        return [self.output] if isinstance(self.output, Attributes) else []


class _RunningSample(NamedTuple):
    sample_time: float
    deadline: float


class _SamplerThread(threading.Thread):
    """Takes a sample for each time that is put into `requests`. None ends the thread."""

    def __init__(self, plan: SamplerPlan, node: NodeContext, on_result: Callable[[SampleResult], None]) -> None:
        super().__init__(name=plan.name, daemon=True)
        self._create_sampler = functools.partial(create_sampler, plan, node)
        self._sampler: RecordSampler | None = None
        self._on_result = on_result
        self.requests: queue.SimpleQueue[float | None] = queue.SimpleQueue()
        self.start()

    def run(self) -> None:
        with suppress(Exception, SystemExit):  # the first sample tries again, and reports the error
            self._sampler = self._create_sampler()
        while (sample_time := self.requests.get()) is not None:
            result = SampleResult(self.name, sample_time)
            try:
                self._sampler = self._sampler or self._create_sampler()
                result.output = self._sampler.take(sample_time)
            except (Exception, SystemExit) as error:
                result.error = path_text(f"Sampler {self.name} failed: {explain(error)}")
                self._release()
            self._on_result(result)
        self._release()

    def _release(self) -> None:
        sampler, self._sampler = self._sampler, None
        with suppress(Exception, SystemExit):
            if sampler is not None:
                sampler.release()


class SamplerRunner:
    """Runs one sampler with a timeout, and replaces its thread if that hangs.

    Each successful `start` leads to one result. The thread passes it to `on_result`, or `check_timeout` returns it.
    """

    def __init__(self, plan: SamplerPlan, node: NodeContext, on_result: Callable[[SampleResult], None]) -> None:
        self.plan = plan
        self._new_thread = functools.partial(_SamplerThread, plan, node, on_result)
        self._thread: _SamplerThread | None = self._new_thread()
        self._hung_threads: list[_SamplerThread] = []
        self._running: _RunningSample | None = None

    @property
    def deadline(self) -> float | None:
        """When the running sample times out, on the monotonic clock. None if no sample is running."""
        return self._running.deadline if self._running else None

    def start(self, sample_time: float) -> bool:
        """Start a sample. Return False if the previous one is still running, or too many threads have hung."""
        self._hung_threads = [thread for thread in self._hung_threads if thread.is_alive()]
        if self._running or len(self._hung_threads) >= _MAX_HUNG_THREADS:
            return False
        self._thread = self._thread or self._new_thread()
        self._running = _RunningSample(sample_time, deadline=time.monotonic() + self.plan.timeout_seconds)
        self._thread.requests.put(sample_time)
        return True

    def accept(self, result: SampleResult) -> bool:
        """Mark the running sample as finished. Return False if the result is from a sample that has timed out."""
        if self._running is None or self._running.sample_time != result.sample_time:
            return False
        self._running = None
        return True

    def check_timeout(self) -> SampleResult | None:
        """If the running sample has passed its deadline, abandon its thread and return an error result."""
        if self._running is None or time.monotonic() < self._running.deadline or self._thread is None:
            return None
        sample_time = self._running.sample_time
        self._running = None
        self._hung_threads.append(self._thread)
        self.close()
        self._thread = None
        error = f"Sampler {self.plan.name} timed out after {self.plan.timeout_seconds:g} s"
        return SampleResult(self.plan.name, sample_time, error=error)

    def close(self, wait_seconds: float = 0) -> None:
        """Tell the thread to release the sampler and end. It first finishes the running sample."""
        if self._thread is not None:
            self._thread.requests.put(None)
            self._thread.join(wait_seconds)
