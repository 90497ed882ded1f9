"""Running a call that may never return, such as one to the driver of a faulty GPU or to a hung mount."""

import contextvars
import threading
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")


class BackgroundCall(Generic[T]):
    """A call that starts at once on its own thread. The thread does not prevent the process from exiting."""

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
            self._error = RuntimeError(f"the call exited with code {error.code}")
        self._done.set()

    @property
    def done(self) -> bool:
        return self._done.is_set()

    def wait(self, seconds: float) -> bool:
        """Wait for up to `seconds`, and return whether the call has ended."""
        return self._done.wait(max(seconds, 0))

    def result(self, timeout_seconds: float | None) -> T:
        """Wait for the call and return its result. Raises the call's own exception, or TimeoutError."""
        if timeout_seconds is None:
            self._done.wait()
        elif not self.wait(timeout_seconds):
            raise TimeoutError("no response before the timeout")
        if self._error is not None:
            raise self._error
        return self._value
