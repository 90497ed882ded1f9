"""The pool of worker processes. Threads would not help, because validating records holds the GIL."""

import logging
import os
import socket
import struct
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Generic, TypeVar

from spool.merge.packing import Packer, WorkerSettings

log = logging.getLogger(__name__)

#: Workers are used only for at least this much input, because starting them takes time.
START_WORKERS_AFTER_BYTES = 8 << 20
#: A task takes less than a second. A worker that does not answer for this long is stopped or stuck.
_TIMEOUT_SECONDS = 10
_WORKER_CODE = "import sys; sys.path.insert(0, sys.argv[2]); from spool.merge.packing import main; main()"

Task = TypeVar("Task")
Result = TypeVar("Result")


class Workers(AbstractContextManager["Workers[Task, Result]"], Generic[Task, Result]):
    """Runs `work` on tasks. Every task is returned exactly once, with its result, in the order of submission.

    Once a worker has died or is stuck, all workers are stopped, and the result of every remaining task is None.
    `tasks_per_worker` must be 1 unless that many tasks fit in a socket's buffer. Otherwise a worker and the main
    process could both block while sending.
    """

    def __init__(
        self, work: Callable[[Packer, Task], Result], settings: WorkerSettings, count: int, tasks_per_worker: int
    ) -> None:
        self._processes: list[subprocess.Popen[bytes]] = []
        #: The workers take turns, and the first is next.
        self._connections: deque[Connection] = deque()
        self._running: deque[tuple[Task, Connection]] = deque()
        self._tasks_per_worker = tasks_per_worker
        with suppress(OSError):
            for _ in range(count):
                connection = self._start()
                self._connections.append(connection)
                connection.send((work, settings))

    def _start(self) -> Connection:
        ours, theirs = socket.socketpair()
        with ours, theirs:
            command = [sys.executable, "-P", "-c", _WORKER_CODE, str(theirs.fileno()), str(Path(__file__).parents[2])]
            self._processes.append(subprocess.Popen(command, pass_fds=[theirs.fileno()], start_new_session=True))
            limit = struct.pack("ll", _TIMEOUT_SECONDS, 0)
            for option in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):  # a worker can also stop in mid-message
                ours.setsockopt(socket.SOL_SOCKET, option, limit)
            return Connection(os.dup(ours.fileno()))

    @property
    def are_running(self) -> bool:
        return bool(self._connections)

    def submit(self, task: Task) -> list[tuple[Task, Result | None]]:
        """Queue a task, and return the tasks that had to finish to make room for it."""
        finished = []
        if self._running and len(self._running) >= len(self._connections) * self._tasks_per_worker:
            finished.append(self._finish_oldest())
        if not self._connections:
            return [*finished, *self.drain(), (task, None)]
        connection = self._connections[0]
        self._connections.rotate(-1)
        self._running.append((task, connection))
        try:
            connection.send(task)
        except OSError:
            self._give_up()
        return finished

    def drain(self) -> Iterator[tuple[Task, Result | None]]:
        """Wait for all remaining tasks, and yield them."""
        while self._running:
            yield self._finish_oldest()

    def _finish_oldest(self) -> tuple[Task, Result | None]:
        task, connection = self._running.popleft()
        if not connection.closed:
            try:
                return task, connection.recv()
            except (EOFError, OSError):
                self._give_up()
        return task, None

    def _give_up(self) -> None:
        log.warning("A merge worker has died or is not responding. The main process will read its files instead")
        self._stop()

    def _stop(self) -> None:
        while self._connections:
            self._connections.pop().close()
        for process in self._processes:
            process.kill()

    def __exit__(self, *details: object) -> None:
        self._stop()
        for process in self._processes:
            with suppress(subprocess.TimeoutExpired):  # a worker that is stuck on a mount must not block the merge
                process.wait(1)
