"""Noticing at once that a followed file has changed. It only hurries the scan, which is the truth."""

import logging
import threading
from contextlib import suppress

from watchdog.events import FileCreatedEvent, FileModifiedEvent, FileMovedEvent, FileSystemEvent, FileSystemEventHandler
from watchdog.observers import Observer
from watchdog.observers.api import ObservedWatch

log = logging.getLogger(__name__)

# A watch can cost a thread and an inotify instance, of which a user gets 128 by default.
_MOST_DIRECTORIES = 48


class Watcher(FileSystemEventHandler):
    def __init__(self) -> None:
        self.changed = threading.Event()
        self._observer = Observer()
        self._watches: dict[str, ObservedWatch] = {}
        self._observer.start()

    def on_any_event(self, event: FileSystemEvent) -> None:
        self.changed.set()

    def watch(self, directories: set[str]) -> None:
        for directory in self._watches.keys() - directories:
            with suppress(KeyError):
                self._observer.unschedule(self._watches.pop(directory))
        for directory in sorted(directories - self._watches.keys())[: _MOST_DIRECTORIES - len(self._watches)]:
            try:
                events = [FileCreatedEvent, FileModifiedEvent, FileMovedEvent]
                self._watches[directory] = self._observer.schedule(self, directory, event_filter=events)
            except OSError as error:
                log.debug("%s is left to the scan: %s", directory, error)
            else:
                self.changed.set()  # for what was written between the scan and the watch

    def stop(self) -> None:
        self._observer.stop()
        self._observer.join(5)
