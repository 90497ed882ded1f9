"""The GPUs of all vendors as one numbered list.

Each GPU is queried on its own thread, so that one that fails or hangs does not affect the others.
"""

import functools
import importlib
import math
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

from collector.node.gpu.card import CardState, DeviceState, GpuLibrary
from collector.node.gpu.driver import SharedDriver
from collector.node.machine import Machine
from spool.background import BackgroundCall
from spool.records.sonar import SampleGpu, SampleProcessGpu, SysinfoGpuCard

K = TypeVar("K")
T = TypeVar("T")
_GENERIC_FAILURE = 1
#: For each vendor, a glob that matches if its driver is loaded and has a GPU that can compute. The vendor's name is
#: also the name of its module here, and of its pip extra.
_DRIVER_PATHS = {"nvidia": "/proc/driver/nvidia/gpus/*", "amd": "/dev/kfd"}
_DRIVERS = {vendor: SharedDriver() for vendor in _DRIVER_PATHS}
#: The part of the time limit that is for opening the driver and reading the GPUs. The rest is for closing the driver.
_READING_FRACTION = 0.75


class GpuSnapshot(NamedTuple):
    """The state of all GPUs at one time."""

    gpus: list[SampleGpu]
    usage_by_pid: dict[int, list[SampleProcessGpu]]
    problems: list[str]
    devices_by_index: dict[int, list[DeviceState]]


class _VendorError(Exception):
    """None of a vendor's GPUs can be read. This is the result for each of them."""


def _load_library(vendor: str) -> GpuLibrary:
    try:
        module = importlib.import_module(f"collector.node.gpu.{vendor}")
    except ImportError:
        raise LookupError(
            f"the Python library is not installed. In jobspool's source directory, run: pip install '.[{vendor}]'"
        ) from None
    library: GpuLibrary = module.Library()
    return library


class GpuCards:
    """Reads the GPUs. Every reading opens the drivers again, so one that was not ready is tried again."""

    def __init__(self, machine: Machine, timeout_seconds: float = 20) -> None:
        self._machine = machine
        self._timeout_seconds = timeout_seconds
        self._libraries: dict[str, GpuLibrary] = {}
        self._calls: dict[object, BackgroundCall[Any]] = {}
        #: Remembered so that a GPU can still be named after it has failed.
        self._uuid_by_index: dict[int, str] = {}
        self._count_by_vendor: dict[str, int] = {}

    def describe(self) -> list[SysinfoGpuCard]:
        """Return the GPUs for a `sysinfo` record. A GPU that has failed has only its index."""
        descriptions = []
        for index, result in enumerate(self._query_all(lambda library, index: library.describe(index), problems=[])):
            if not isinstance(result, _VendorError):
                description = SysinfoGpuCard() if isinstance(result, Exception) else result
                description.index = index
                descriptions.append(description)
        return descriptions

    def read(self) -> GpuSnapshot:
        snapshot = GpuSnapshot(gpus=[], usage_by_pid=defaultdict(list), problems=[], devices_by_index={})
        for index, state in enumerate(self._query_all(lambda library, index: library.state(index), snapshot.problems)):
            if isinstance(state, Exception):
                self._add_failure(snapshot, index, state)
            else:
                self._add_state(snapshot, index, state)
        return snapshot

    def _query_all(self, query: Callable[[GpuLibrary, int], T], problems: list[str]) -> list[T | Exception]:
        """Return the result for each GPU, in a fixed order of vendors. We number the GPUs by this list."""
        start = time.monotonic()
        reading_deadline = start + _READING_FRACTION * self._timeout_seconds
        #: Each vendor's results as soon as they exist, because closing its driver may miss the deadline.
        finished: dict[str, list[T | Exception]] = {}
        queries = {
            vendor: functools.partial(self._query_vendor, vendor, query, reading_deadline, finished)
            for vendor, driver_path in _DRIVER_PATHS.items()
            if self._machine.glob(driver_path)
        }
        results: list[T | Exception] = []
        for vendor, error in self._run_in_parallel(queries, start + self._timeout_seconds).items():
            if vendor in finished:
                self._count_by_vendor[vendor] = len(finished[vendor])
                results += finished[vendor]
            else:
                problems.append(problem := f"Cannot sample the {vendor.upper()} GPUs: {error}")
                results += [_VendorError(problem)] * self._expected_count(vendor)
        return results

    def _query_vendor(
        self,
        vendor: str,
        query: Callable[[GpuLibrary, int], T],
        deadline: float,
        finished: dict[str, list[T | Exception]],
    ) -> None:
        if vendor not in self._libraries:
            self._libraries[vendor] = _load_library(vendor)
        library, driver = self._libraries[vendor], _DRIVERS[vendor]

        def query_card(index: int) -> T:
            with driver.opened(library):
                return query(library, index)

        with driver.opened(library):
            queries = {(vendor, index): functools.partial(query_card, index) for index in range(library.count())}
            if time.monotonic() >= deadline:  # the GPUs would all time out, and be marked as failing
                raise TimeoutError("no response before the timeout")
            finished[vendor] = list(self._run_in_parallel(queries, deadline).values())

    def _run_in_parallel(self, queries: Mapping[K, Callable[[], T]], deadline: float) -> dict[K, T | Exception]:
        """Return each query's result or exception. A query that still hangs from before fails without waiting."""
        hung = {key for key in queries if key in self._calls and not self._calls[key].done}
        self._calls.update({key: BackgroundCall(query) for key, query in queries.items() if key not in hung})
        results: dict[K, T | Exception] = {}
        for key in queries:
            try:
                results[key] = self._calls[key].result(0 if key in hung else deadline - time.monotonic())
            except Exception as error:
                results[key] = error
        return results

    def _expected_count(self, vendor: str) -> int:
        """Return how many GPUs a vendor has whose library does not answer. Only NVIDIA's driver lists them in /proc."""
        listed = len(self._machine.glob(_DRIVER_PATHS[vendor])) if vendor == "nvidia" else 0
        return self._count_by_vendor.get(vendor, listed)

    def _add_failure(self, snapshot: GpuSnapshot, index: int, error: Exception) -> None:
        """Add a GPU that cannot be read. It is not marked as failing if only its driver did not answer."""
        uuid = self._uuid_by_index.get(index)
        if isinstance(error, _VendorError):
            problem = str(error)
        else:
            problem = f"Cannot read GPU {index}: {error}"
            snapshot.problems.append(problem)
            snapshot.gpus.append(SampleGpu(index, uuid or f"unknown-{index}", failing=_GENERIC_FAILURE))
        snapshot.devices_by_index[index] = [DeviceState(uuid=uuid or None, problems=[problem])]

    def _add_state(self, snapshot: GpuSnapshot, index: int, state: CardState) -> None:
        total_kb = state.total_memory_kb or math.inf  # an unknown size gives 0%
        gpu = state.gpu
        gpu.index = index
        gpu.memory_util = round(100 * gpu.memory / total_kb)
        self._uuid_by_index[index] = gpu.uuid
        snapshot.gpus.append(gpu)
        snapshot.devices_by_index[index] = state.devices
        for pid, usage in state.usage_by_pid.items():
            memory_kb = usage.memory_kb or 0
            snapshot.usage_by_pid[pid].append(
                SampleProcessGpu(
                    index,
                    gpu.uuid,
                    gpu_util=usage.util_percent or 0,
                    gpu_memory=memory_kb,
                    gpu_memory_util=round(100 * memory_kb / total_kb, 1),
                )
            )
