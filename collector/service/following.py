"""One kind of followed files under `serve`: scanned on a schedule, and early when one changes."""

import threading
import time
from collections.abc import Callable

from collector.service.watch import Watcher
from spool.records.heartbeat import SourceResult

_LEAST_PAUSE_SECONDS = 0.2


class Following:
    def __init__(
        self, scan: Callable[[], list[SourceResult]], directories: Callable[[], set[str]], stop: threading.Event
    ) -> None:
        self._scan = scan
        self._directories = directories
        self._stop = stop
        self._watcher = Watcher()
        self._lock = threading.Lock()
        #: What early scans did, for the next scheduled one's heartbeat.
        self._results: dict[str, SourceResult] = {}
        self._waker = threading.Thread(target=self._scan_on_change, daemon=True)
        self._waker.start()

    def scheduled(self) -> list[SourceResult]:
        with self._lock:
            self._scan_once()
            results, self._results = self._results, {}
        return list(results.values())

    def close(self) -> list[SourceResult]:
        """Once `stop` is set. Returns what no heartbeat has told yet."""
        self._watcher.changed.set()
        self._waker.join()
        self._watcher.stop()
        return list(self._results.values())

    def _scan_once(self) -> None:
        for result in self._scan():
            if before := self._results.get(result.name):
                result.records = (result.records or 0) + (before.records or 0)
                result.rejected = (result.rejected or 0) + (before.rejected or 0) or None
            self._results[result.name] = result
        self._watcher.watch(self._directories())

    def _scan_on_change(self) -> None:
        while self._watcher.changed.wait() and not self._stop.is_set():
            self._watcher.changed.clear()
            started = time.monotonic()
            with self._lock:
                self._scan_once()
            # However busy the files are, early scans take at most a fifth of the time.
            if self._stop.wait(max(_LEAST_PAUSE_SECONDS, 4 * (time.monotonic() - started))):
                return
