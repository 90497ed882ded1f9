"""Scanning followed files under `serve`: on a schedule, and also as soon as a file changes."""

import threading
import time
from collections.abc import Callable

from collector.service.watch import Watcher
from spool.records.heartbeat import SourceResult

_MIN_PAUSE_SECONDS = 0.2


class FileFollower:
    """Scans one kind of followed files. A thread of its own runs the extra scans that file changes trigger."""

    def __init__(
        self, scan: Callable[[], list[SourceResult]], directories: Callable[[], set[str]], stop: threading.Event
    ) -> None:
        self._scan = scan
        self._directories = directories
        self._stop = stop
        self._watcher = Watcher()
        self._lock = threading.Lock()
        #: The results of the extra scans, by source. They go into the heartbeat of the next scheduled scan.
        self._unreported: dict[str, SourceResult] = {}
        self._thread = threading.Thread(target=self._scan_on_change, daemon=True)
        self._thread.start()

    def scheduled(self) -> list[SourceResult]:
        """Run a scheduled scan. Return its results, with the counts of the extra scans since the last one added."""
        with self._lock:
            self._scan_once()
            results, self._unreported = self._unreported, {}
        return list(results.values())

    def close(self) -> list[SourceResult]:
        """Stop watching, and return the results that are in no heartbeat yet. Set `stop` before calling this."""
        self._watcher.changed.set()
        self._thread.join()
        self._watcher.stop()
        return list(self._unreported.values())

    def _scan_once(self) -> None:
        for result in self._scan():
            if earlier := self._unreported.get(result.name):
                result.records = (result.records or 0) + (earlier.records or 0)
                result.rejected = (result.rejected or 0) + (earlier.rejected or 0) or None
            self._unreported[result.name] = result
        self._watcher.watch(self._directories())

    def _scan_on_change(self) -> None:
        while self._watcher.changed.wait() and not self._stop.is_set():
            self._watcher.changed.clear()
            started = time.monotonic()
            with self._lock:
                self._scan_once()
            # However often the files change, the extra scans take at most a fifth of the time.
            if self._stop.wait(max(_MIN_PAUSE_SECONDS, 4 * (time.monotonic() - started))):
                return
