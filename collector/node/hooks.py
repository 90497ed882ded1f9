"""Noticing the records that the hook leaves in the outbox. Its leaving one is the whole signal."""

import logging
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec
from watchdog.events import FileCreatedEvent, FileMovedEvent, FileSystemEvent, FileSystemEventHandler
from watchdog.observers import Observer

from spool.hints import hint_of
from spool.producers import open_regular
from spool.records.base import Envelope
from spool.records.hook import Hook
from spool.ship import waiting_files

log = logging.getLogger(__name__)


class HookWatcher(FileSystemEventHandler):
    def __init__(self, outbox: Path, notify: Callable[[], None]) -> None:
        self._outbox = outbox
        self._notify = notify
        self._heard: frozenset[str] = frozenset()
        self._inode: int | None = None
        self._observer = Observer()
        self._observer.start()

    def keep_watching(self) -> None:
        """The outbox may have been removed and made again."""
        try:
            inode = self._outbox.stat().st_ino
            if inode != self._inode or not any(emitter.is_alive() for emitter in self._observer.emitters):
                self._observer.unschedule_all()
                self._observer.schedule(self, str(self._outbox), event_filter=[FileCreatedEvent, FileMovedEvent])
                self._inode = inode
        except OSError as error:
            if self._inode != 0:
                log.warning("hooks cannot prompt a sample, as %s cannot be watched: %s", self._outbox, error.strerror)
            self._inode = 0

    def on_any_event(self, event: FileSystemEvent) -> None:
        if _is_hooks(os.path.basename(os.fsdecode(event.dest_path or event.src_path))):
            self._notify()

    def is_unheard(self, name: str) -> bool:
        """Such a file must not be shipped yet."""
        return _is_hooks(name) and name not in self._heard

    def new_hooks(self) -> list[Hook]:
        hooks = []
        try:
            names = [name for name in waiting_files(self._outbox) if _is_hooks(name)]
        except OSError:
            return []
        for name in filter(self.is_unheard, names):
            # What cannot be read is the merge's to refuse.
            with suppress(OSError, ValueError, msgspec.MsgspecError), open_regular(self._outbox / name) as file:
                if data := msgspec.json.decode(file.read(1 << 16), type=Envelope[Hook]).data:
                    hooks.append(data.attributes)
        self._heard = frozenset(names)
        return hooks


def _is_hooks(name: str) -> bool:
    hint = hint_of(name)
    return hint is not None and hint.kinds == {"hook"}
