"""Handing spool files to helper processes, since checking records needs the interpreter's lock."""

import logging
import os
import socket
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
_START = "import sys; sys.path.insert(0, sys.argv[2]); from spool.merge.packing import main; main()"


class Workers(AbstractContextManager["Workers"]):
    """Every task that is given comes back once. That of a worker that has died comes back with nothing done."""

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
        with suppress(OSError):  # its end is noticed when its answer is read
            connection.send(task)

    def drain(self) -> Iterator[tuple[Task, Result]]:
        while any(self._tasks.values()):
            yield from self._ended()

    def _ended(self) -> Iterator[tuple[Task, Result]]:
        busy = [connection for connection, tasks in self._tasks.items() if tasks]
        ready = wait(busy)
        for connection in (connection for connection in busy if connection in ready):
            try:
                result = connection.recv()
            except (EOFError, OSError):
                log.warning("a worker of the merge has died; the merge does its work")
                connection.close()
                yield from ((task, Result({}, {}, [])) for task in self._tasks.pop(connection))
            else:
                yield self._tasks[connection].popleft(), result

    def __exit__(self, *details: object) -> None:
        for connection in self._tasks:
            connection.close()
        for process in self._processes:
            process.kill()
            with suppress(subprocess.TimeoutExpired):  # one that is stuck on a mount must not hold the merge
                process.wait(1)
