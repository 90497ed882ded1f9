"""Watching the outbox for the hook's records. The hook has no other way to notify the agent."""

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

_MAX_RECORD_BYTES = 1 << 16


class HookWatcher(FileSystemEventHandler):
    """Calls `on_new_file`, from another thread, when a hook's file appears in the outbox."""

    def __init__(self, outbox: Path, on_new_file: Callable[[], None]) -> None:
        self._outbox = outbox
        self._on_new_file = on_new_file
        self._read_files: frozenset[str] = frozenset()
        self._watched_inode: int | None = None
        self._warned = False
        self._observer = Observer()
        self._observer.start()

    def ensure_watching(self) -> None:
        """Start the watch, or restart it if it has ended or the outbox was deleted and created again."""
        try:
            inode = self._outbox.stat().st_ino
            if inode != self._watched_inode or not any(emitter.is_alive() for emitter in self._observer.emitters):
                self._observer.unschedule_all()
                self._observer.schedule(self, str(self._outbox), event_filter=[FileCreatedEvent, FileMovedEvent])
                self._watched_inode = inode
            self._warned = False
        except OSError as error:
            if not self._warned:
                message = "Cannot watch %s: %s. Prologs and epilogs will not trigger a sample immediately"
                log.warning(message, self._outbox, error.strerror)
            self._watched_inode = None
            self._warned = True

    def on_any_event(self, event: FileSystemEvent) -> None:
        if _is_hook_file(os.path.basename(os.fsdecode(event.dest_path or event.src_path))):
            self._on_new_file()

    def is_unread(self, name: str) -> bool:
        """Return whether this is a hook's file that the agent has not read. Such a file must not be shipped yet."""
        return _is_hook_file(name) and name not in self._read_files

    def read_new_hooks(self) -> list[Hook]:
        """Return the hook records that have appeared since the last call."""
        hooks = []
        try:
            names = [name for name in waiting_files(self._outbox) if _is_hook_file(name)]
        except OSError:
            return []
        for name in filter(self.is_unread, names):
            # An invalid file is skipped here. It is still shipped, and the merge rejects it.
            with suppress(OSError, ValueError, msgspec.MsgspecError), open_regular(self._outbox / name) as file:
                if data := msgspec.json.decode(file.read(_MAX_RECORD_BYTES), type=Envelope[Hook]).data:
                    hooks.append(data.attributes)
        self._read_files = frozenset(names)
        return hooks


def _is_hook_file(name: str) -> bool:
    hint = hint_of(name)
    return hint is not None and hint.kinds == {"hook"}
