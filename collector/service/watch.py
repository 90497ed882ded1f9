"""Watching directories for changes to followed files.

A change only starts a scan earlier. The scan decides what is new, so a missed change loses no data.
"""

import logging
import threading
from contextlib import suppress

from watchdog.events import FileCreatedEvent, FileModifiedEvent, FileMovedEvent, FileSystemEvent, FileSystemEventHandler
from watchdog.observers import Observer
from watchdog.observers.api import ObservedWatch

log = logging.getLogger(__name__)

# Each watch can use a thread and an inotify instance. By default, a user may have only 128 instances.
_MAX_DIRECTORIES = 48


class Watcher(FileSystemEventHandler):
    """Sets the event `changed` when a file in a watched directory is created, modified or moved."""

    def __init__(self) -> None:
        self.changed = threading.Event()
        self._observer = Observer()
        self._watches: dict[str, ObservedWatch] = {}
        self._observer.start()

    def on_any_event(self, event: FileSystemEvent) -> None:
        self.changed.set()

    def watch(self, directories: set[str]) -> None:
        """Watch these directories, up to the maximum number, and stop watching all others."""
        for directory in self._watches.keys() - directories:
            with suppress(KeyError):
                self._observer.unschedule(self._watches.pop(directory))
        for directory in sorted(directories - self._watches.keys())[: _MAX_DIRECTORIES - len(self._watches)]:
            try:
                events = [FileCreatedEvent, FileModifiedEvent, FileMovedEvent]
                self._watches[directory] = self._observer.schedule(self, directory, event_filter=events)
            except OSError as error:
                log.debug("Cannot watch %s, so only scheduled scans will read it: %s", directory, error)
            else:
                self.changed.set()  # a file may have changed between the last scan and now

    def stop(self) -> None:
        self._observer.stop()
        self._observer.join(5)
