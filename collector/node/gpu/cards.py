"""The GPUs of all vendors as one numbered list.

Each GPU is queried on its own thread, so that one that fails or hangs does not affect the others.
"""

import functools
import importlib
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

from collector.node.gpu.card import GpuCard
from collector.node.machine import Machine
from spool.background import BackgroundCall
from spool.records.sonar import SampleGpu, SampleProcessGpu, SysinfoGpuCard

T = TypeVar("T")
_GENERIC_FAILURE = 1
#: For each vendor, a glob that matches if its driver is loaded and has a GPU that can compute. The vendor's name is
#: also the name of its module here, and of its pip extra.
_DRIVER_PATHS = {"nvidia": "/proc/driver/nvidia/gpus/*", "amd": "/dev/kfd"}


class GpuSnapshot(NamedTuple):
    """The state of all GPUs at one time."""

    gpus: list[SampleGpu]
    usage_by_pid: dict[int, list[SampleProcessGpu]]
    problems: list[str]


def _load_vendor_cards(vendor: str) -> list[GpuCard]:
    try:
        module = importlib.import_module(f"collector.node.gpu.{vendor}")
    except ImportError:
        raise LookupError(
            f"the Python library is not installed. In jobspool's source directory, run: pip install '.[{vendor}]'"
        ) from None
    cards: list[GpuCard] = module.cards()
    return cards


class GpuCards:
    def __init__(self, machine: Machine, timeout_seconds: float = 5) -> None:
        self._machine = machine
        self._timeout_seconds = timeout_seconds
        self._cards_by_vendor: dict[str, list[GpuCard]] = {}
        self._calls: dict[object, BackgroundCall[Any]] = {}
        #: Remembered so that a GPU can still be named after it has failed.
        self._uuid_by_index: dict[int, str] = {}

    def _run_in_parallel(self, queries: Mapping[Any, Callable[[], T]]) -> Iterator[tuple[Any, T | Exception]]:
        """Yield each key with its result or exception. A query that still hangs from before fails without waiting."""
        hung = {key for key in queries if key in self._calls and not self._calls[key].done}
        self._calls |= {key: BackgroundCall(query) for key, query in queries.items() if key not in hung}
        deadline = time.monotonic() + self._timeout_seconds
        for key in queries:
            try:
                yield key, self._calls[key].result(0 if key in hung else deadline - time.monotonic())
            except Exception as error:
                yield key, error

    def _find_cards(self, problems: list[str]) -> list[GpuCard]:
        """Return all GPUs, in a fixed order of vendors. Each vendor counts from 0, so we number them by this list."""
        loaders = {
            vendor: functools.partial(_load_vendor_cards, vendor)
            for vendor, driver_path in _DRIVER_PATHS.items()
            if vendor not in self._cards_by_vendor and self._machine.glob(driver_path)
        }
        for vendor, cards in self._run_in_parallel(loaders):
            if isinstance(cards, Exception):
                problems.append(f"Cannot sample the {vendor.upper()} GPUs: {cards}")
            else:
                self._cards_by_vendor[vendor] = cards
        return [card for vendor in _DRIVER_PATHS for card in self._cards_by_vendor.get(vendor, [])]

    def describe(self) -> list[SysinfoGpuCard]:
        """Return the GPUs for a `sysinfo` record. A GPU that has failed has only its index."""
        queries = {index: card.describe for index, card in enumerate(self._find_cards(problems=[]))}
        descriptions = []
        for index, result in self._run_in_parallel(queries):
            description = SysinfoGpuCard() if isinstance(result, Exception) else result
            description.index = index
            descriptions.append(description)
        return descriptions

    def read(self) -> GpuSnapshot:
        snapshot = GpuSnapshot(gpus=[], usage_by_pid=defaultdict(list), problems=[])
        queries = {index: card.state for index, card in enumerate(self._find_cards(snapshot.problems))}
        for index, state in self._run_in_parallel(queries):
            if isinstance(state, Exception):
                uuid = self._uuid_by_index.get(index, f"unknown-{index}")
                snapshot.gpus.append(SampleGpu(index, uuid, failing=_GENERIC_FAILURE))
                snapshot.problems.append(f"Cannot read GPU {index}: {state}")
                continue
            total_kb = state.total_memory_kb or math.inf  # an unknown size gives 0%
            gpu = state.gpu
            gpu.index = index
            gpu.memory_util = round(100 * gpu.memory / total_kb)
            self._uuid_by_index[index] = gpu.uuid
            snapshot.gpus.append(gpu)
            for pid, usage in state.usage_by_pid.items():
                snapshot.usage_by_pid[pid].append(
                    SampleProcessGpu(
                        index,
                        gpu.uuid,
                        gpu_util=round(usage.util_percent, 1),
                        gpu_memory=usage.memory_kb,
                        gpu_memory_util=round(100 * usage.memory_kb / total_kb, 1),
                    )
                )
        return snapshot
