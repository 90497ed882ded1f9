"""Handing spool files to helper processes, since checking records needs the interpreter's lock."""

import logging
import os
import socket
import struct
import subprocess
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from multiprocessing.connection import Connection, wait
from pathlib import Path

from spool.merge.packing import Result, Setting, Task

log = logging.getLogger(__name__)

#: So few that a worker's tasks always fit its socket, and sending one never waits for it.
TASK_NAMES, _QUEUED = 200, 3
#: A task takes under a second. A worker that is silent for this long is stopped or stuck.
_SILENCE_SECONDS = 10
_START = "import sys; sys.path.insert(0, sys.argv[2]); from spool.merge.packing import main; main()"


class Workers(AbstractContextManager["Workers"]):
    """Every task that is given comes back once. That of a worker that died or is stuck comes back undone."""

    def __init__(self, setting: Setting, count: int) -> None:
        self._processes: list[subprocess.Popen[bytes]] = []
        self._tasks: dict[Connection, deque[Task]] = {}
        with suppress(OSError):
            for _ in range(count):
                self._start(setting)

    def _start(self, setting: Setting) -> None:
        ours, theirs = socket.socketpair()
        with ours, theirs:
            command = [sys.executable, "-P", "-c", _START, str(theirs.fileno()), str(Path(__file__).parents[2])]
            self._processes.append(subprocess.Popen(command, pass_fds=[theirs.fileno()], start_new_session=True))
            limit = struct.pack("ll", _SILENCE_SECONDS, 0)
            for option in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):  # it may also stop inside a message
                ours.setsockopt(socket.SOL_SOCKET, option, limit)
            connection = Connection(os.dup(ours.fileno()))
        self._tasks[connection] = deque()
        connection.send(setting)

    def give(self, task: Task) -> Iterator[tuple[Task, Result]]:
        """Yields those that end while it waits for room."""
        while self._tasks and min(map(len, self._tasks.values())) >= _QUEUED:
            yield from self._ended()
        if not self._tasks:
            yield task, Result({}, {}, [])
            return
        connection = min(self._tasks, key=lambda connection: len(self._tasks[connection]))
        self._tasks[connection].append(task)
        try:
            connection.send(task)
        except OSError:
            yield from self._give_up(connection)

    def drain(self) -> Iterator[tuple[Task, Result]]:
        while any(self._tasks.values()):
            yield from self._ended()

    def _ended(self) -> Iterator[tuple[Task, Result]]:
        busy = [connection for connection, tasks in self._tasks.items() if tasks]
        ready = wait(busy, _SILENCE_SECONDS)
        for connection in busy:
            if not ready:
                yield from self._give_up(connection)
            elif connection in ready:
                try:
                    result = connection.recv()
                except (EOFError, OSError):
                    yield from self._give_up(connection)
                else:
                    yield self._tasks[connection].popleft(), result

    def _give_up(self, connection: Connection) -> Iterator[tuple[Task, Result]]:
        log.warning("a worker of the merge has died or does not answer; the merge does its work")
        connection.close()
        return ((task, Result({}, {}, [])) for task in self._tasks.pop(connection))

    def __exit__(self, *details: object) -> None:
        for connection in self._tasks:
            connection.close()
        for process in self._processes:
            process.kill()
            with suppress(subprocess.TimeoutExpired):  # one that is stuck on a mount must not hold the merge
                process.wait(1)
