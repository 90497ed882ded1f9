"""Keeping results that are expensive, and the same for many requests, for a short time."""

import threading
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from cachetools import TTLCache

T = TypeVar("T")

#: The collector's passes are about this far apart.
MAX_AGE_SECONDS = 60


class RecentResults:
    """One result is computed at a time. So requests that come together share it, and their memory does not add up."""

    def __init__(self, max_count: int) -> None:
        self._results: TTLCache[Hashable, Any] = TTLCache(max_count, MAX_AGE_SECONDS)
        self._reading = threading.Lock()
        self._computing = threading.RLock()

    def get(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Return the recent result for a key, or compute it. It must not be None, and nobody may change it."""
        result: T | None = self._recent(key)
        if result is None:
            with self._computing:
                result = self._recent(key)
                if result is None:
                    result = compute()
                    with self._reading:
                        self._results[key] = result
        return result

    def _recent(self, key: Hashable) -> Any:
        with self._reading:
            return self._results.get(key)
