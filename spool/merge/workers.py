"""The merge's pool of worker processes. Threads would not help, because validating records holds the GIL."""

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
from typing import NamedTuple

from spool.merge.packing import WorkerResult, WorkerSettings, WorkerTask

log = logging.getLogger(__name__)

#: These are small enough that a worker's queued tasks always fit in its socket buffer, so sending never blocks.
FILES_PER_TASK = 200
_MAX_QUEUED_TASKS = 3
#: A task takes less than a second. A worker that does not answer for this long is stopped or stuck.
_TIMEOUT_SECONDS = 10
_WORKER_CODE = "import sys; sys.path.insert(0, sys.argv[2]); from spool.merge.packing import main; main()"


class FinishedTask(NamedTuple):
    task: WorkerTask
    result: WorkerResult


def _skipped(task: WorkerTask) -> FinishedTask:
    return FinishedTask(task, WorkerResult(sizes={}, groups={}, not_due=[]))


class Workers(AbstractContextManager["Workers"]):
    """Every submitted task is returned exactly once. If its worker died or is stuck, all its files count as skipped."""

    def __init__(self, settings: WorkerSettings, count: int) -> None:
        self._processes: list[subprocess.Popen[bytes]] = []
        self._tasks: dict[Connection, deque[WorkerTask]] = {}
        with suppress(OSError):
            for _ in range(count):
                self._start(settings)

    def _start(self, settings: WorkerSettings) -> None:
        ours, theirs = socket.socketpair()
        with ours, theirs:
            command = [sys.executable, "-P", "-c", _WORKER_CODE, str(theirs.fileno()), str(Path(__file__).parents[2])]
            self._processes.append(subprocess.Popen(command, pass_fds=[theirs.fileno()], start_new_session=True))
            limit = struct.pack("ll", _TIMEOUT_SECONDS, 0)
            for option in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):  # a worker can also stop in mid-message
                ours.setsockopt(socket.SOL_SOCKET, option, limit)
            connection = Connection(os.dup(ours.fileno()))
        self._tasks[connection] = deque()
        connection.send(settings)

    def submit(self, task: WorkerTask) -> Iterator[FinishedTask]:
        """Queue a task. While all queues are full, yield the tasks that finish."""
        while self._tasks and min(map(len, self._tasks.values())) >= _MAX_QUEUED_TASKS:
            yield from self._wait_for_results()
        if not self._tasks:
            yield _skipped(task)
            return
        connection = min(self._tasks, key=lambda connection: len(self._tasks[connection]))
        self._tasks[connection].append(task)
        try:
            connection.send(task)
        except OSError:
            yield from self._abandon_worker(connection)

    def drain(self) -> Iterator[FinishedTask]:
        """Wait for all remaining tasks, and yield them."""
        while any(self._tasks.values()):
            yield from self._wait_for_results()

    def _wait_for_results(self) -> Iterator[FinishedTask]:
        busy = [connection for connection, tasks in self._tasks.items() if tasks]
        ready = wait(busy, _TIMEOUT_SECONDS)
        for connection in busy:
            if not ready:
                yield from self._abandon_worker(connection)
            elif connection in ready:
                try:
                    result = connection.recv()
                except (EOFError, OSError):
                    yield from self._abandon_worker(connection)
                else:
                    yield FinishedTask(self._tasks[connection].popleft(), result)

    def _abandon_worker(self, connection: Connection) -> Iterator[FinishedTask]:
        log.warning("A merge worker has died or is not responding. The main process will read its files instead")
        connection.close()
        return map(_skipped, self._tasks.pop(connection))

    def __exit__(self, *details: object) -> None:
        for connection in self._tasks:
            connection.close()
        for process in self._processes:
            process.kill()
            with suppress(subprocess.TimeoutExpired):  # a worker that is stuck on a mount must not block the merge
                process.wait(1)
