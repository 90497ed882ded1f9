"""All vendors' cards as one numbered list. Each is asked on a thread of its own, so a sick one costs only itself."""

import functools
import importlib
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

from collector.node.gpu.card import Card
from collector.node.machine import Machine
from spool.background import BackgroundCall
from spool.records.sonar import SampleGpu, SampleProcessGpu, SysinfoGpuCard

T = TypeVar("T")
_GENERIC_FAILURE = 1
#: Our module and extra, and what exists once the vendor's driver runs a card that can compute.
_VENDORS = {"nvidia": "/proc/driver/nvidia/gpus/*", "amd": "/dev/kfd"}


class Reading(NamedTuple):
    gpus: list[SampleGpu]
    by_pid: dict[int, list[SampleProcessGpu]]
    problems: list[str]


def _vendor_cards(vendor: str) -> list[Card]:
    try:
        module = importlib.import_module(f"collector.node.gpu.{vendor}")
    except ImportError:
        raise LookupError(f"its library is missing; in jobspool's clone, run: pip install '.[{vendor}]'") from None
    cards: list[Card] = module.cards()
    return cards


class Cards:
    def __init__(self, machine: Machine, timeout_seconds: float = 5) -> None:
        self._machine = machine
        self._timeout_seconds = timeout_seconds
        self._cards: dict[str, list[Card]] = {}
        self._errands: dict[object, BackgroundCall[Any]] = {}
        self._uuids: dict[int, str] = {}

    def _ask_all(self, work: dict[Any, Callable[[], T]]) -> Iterator[tuple[Any, T | Exception]]:
        """What is still stuck from last time is not asked again, nor waited for."""
        stuck = {key for key in work if key in self._errands and not self._errands[key].done}
        self._errands |= {key: BackgroundCall(call) for key, call in work.items() if key not in stuck}
        deadline = time.monotonic() + self._timeout_seconds
        for key in work:
            try:
                yield key, self._errands[key].result(0 if key in stuck else deadline - time.monotonic())
            except Exception as error:
                yield key, error

    def _find(self, problems: list[str]) -> list[Card]:
        """In a fixed order of vendors, so that two cards that each call themselves 0 get different numbers."""
        new = [name for name, sign in _VENDORS.items() if name not in self._cards and self._machine.glob(sign)]
        for vendor, cards in self._ask_all({name: functools.partial(_vendor_cards, name) for name in new}):
            if isinstance(cards, Exception):
                problems.append(f"the {vendor} GPUs are not sampled: {cards}")
            else:
                self._cards[vendor] = cards
        return [card for vendor in _VENDORS for card in self._cards.get(vendor, [])]

    def describe(self) -> list[SysinfoGpuCard]:
        described = []
        for index, card in self._ask_all({index: card.describe for index, card in enumerate(self._find([]))}):
            described.append(SysinfoGpuCard() if isinstance(card, Exception) else card)
            described[-1].index = index
        return described

    def read(self) -> Reading:
        reading = Reading([], defaultdict(list), [])
        for index, state in self._ask_all({i: card.state for i, card in enumerate(self._find(reading.problems))}):
            if isinstance(state, Exception):
                reading.gpus.append(SampleGpu(index, self._uuids.get(index, f"unknown-{index}"), _GENERIC_FAILURE))
                reading.problems.append(f"GPU {index} has failed: {state}")
                continue
            gpu, total_kb = state.gpu, state.total_kb or float("inf")
            gpu.index, gpu.memory_util = index, round(100 * gpu.memory / total_kb)
            self._uuids[index] = gpu.uuid
            reading.gpus.append(gpu)
            for pid, use in state.by_pid.items():
                share = round(100 * use.memory_kb / total_kb, 1)
                reading.by_pid[pid].append(
                    SampleProcessGpu(index, gpu.uuid, round(use.percent, 1), use.memory_kb, share)
                )
        return reading
