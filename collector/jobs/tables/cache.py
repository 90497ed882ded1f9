"""Keeping what was read from the query tables in memory, for a server. Their files never change, so nothing expires."""

import sys
import threading
from collections.abc import Callable, Hashable
from contextlib import suppress
from operator import itemgetter
from typing import Any, TypeVar

import cachetools

T = TypeVar("T")

_MAX_BYTES = 128 << 20
_ITEMS_TO_MEASURE = 16


class TableCache:
    """Threads can share it. At its size limit, it drops the values that have been unused for longest."""

    def __init__(self, max_bytes: int = _MAX_BYTES) -> None:
        self._entries = cachetools.LRUCache[Hashable, tuple[Any, int]](max_bytes, getsizeof=itemgetter(1))
        self._lock = threading.Lock()

    def get(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Return the value of a key, and compute it if it is not kept. The caller must not change it."""
        with self._lock:
            entry = self._entries.get(key)
        if entry is None:
            computed = compute()  # without the lock, so that a file server that hangs blocks only this thread
            entry = computed, _estimated_bytes(computed)
            with self._lock, suppress(ValueError):  # it is larger than the whole cache
                self._entries[key] = entry
        value: T = entry[0]
        return value


def _estimated_bytes(value: object) -> int:
    """Return the memory that a value takes. A list's items are estimated from a few of them."""
    if value is None or (isinstance(value, int) and value <= 256):  # Python shares these
        return 0
    if not (isinstance(value, list) and value):
        return sys.getsizeof(value)
    some = value[:: 1 + len(value) // _ITEMS_TO_MEASURE]
    return sys.getsizeof(value) + sum(map(_estimated_bytes, some)) * len(value) // len(some)
