"""Keeping a GPU driver open only while it is read. An open driver blocks a GPU reset and a change of MIG mode."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from collector.node.gpu.card import GpuLibrary


class SharedDriver:
    """Counts the threads that use one vendor's driver. The first one opens it, and the last one closes it.

    So it is never closed under a call that hangs, or under another sampler.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0

    @contextmanager
    def opened(self, library: GpuLibrary) -> Iterator[None]:
        with self._lock:
            if self._users == 0:
                library.open()
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if self._users == 0:
                    with suppress(Exception):  # the reading is still good
                        library.close()
