"""Calls that may never return: into a sick GPU's driver, or onto a hung mount."""

import contextvars
import threading
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")


class BackgroundCall(Generic[T]):
    """Starts at once, on a thread that does not keep the process alive."""

    def __init__(self, work: Callable[[], T]) -> None:
        self._done = threading.Event()
        self._error: Exception | None = None
        context = contextvars.copy_context()  # for `spool.control` and `spool.progress`
        threading.Thread(target=context.run, args=(self._run, work), daemon=True).start()

    def _run(self, work: Callable[[], T]) -> None:
        try:
            self._value = work()
        except Exception as error:
            self._error = error
        except SystemExit as error:
            self._error = RuntimeError(f"it exited with {error.code}")
        self._done.set()

    @property
    def done(self) -> bool:
        return self._done.is_set()

    def wait(self, seconds: float) -> bool:
        """Whether it has ended within that time."""
        return self._done.wait(max(seconds, 0))

    def result(self, timeout_seconds: float | None) -> T:
        """Raises what the work did, or TimeoutError."""
        if not self._done.wait(timeout_seconds and max(timeout_seconds, 0)):
            raise TimeoutError("it does not answer")
        if self._error is not None:
            raise self._error
        return self._value
