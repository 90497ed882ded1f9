"""How long-running work learns that it should stop, and whether it should wait for locks.

The entry point that starts the work sets both for the duration of a `with` block. The work asks where it needs to, so
the functions in between need no parameters for it. A `BackgroundCall` inherits the settings of its creator.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_LOCK_WAIT_SECONDS = 600
#: For work whose input cannot be given again easily, and which may have to wait for a large import.
LONG_LOCK_WAIT_SECONDS = 3600

_stop_conditions: ContextVar[tuple[Callable[[], bool], ...]] = ContextVar("stop_conditions", default=())
_lock_wait_seconds: ContextVar[float] = ContextVar("lock_wait_seconds", default=0)


@contextmanager
def stop_when(condition: Callable[[], bool]) -> Iterator[None]:
    """Ask the work in this block to stop once `condition` is true. The conditions of outer blocks still apply."""
    token = _stop_conditions.set((*_stop_conditions.get(), condition))
    try:
        yield
    finally:
        _stop_conditions.reset(token)


def stop_requested() -> bool:
    """Return whether the current work should stop at its next safe point, and leave the rest to a later run."""
    return any(condition() for condition in _stop_conditions.get())


@contextmanager
def waiting_for_locks(seconds: float = _LOCK_WAIT_SECONDS) -> Iterator[None]:
    """Make the work in this block wait for a lock that another process holds, instead of raising BusyError."""
    token = _lock_wait_seconds.set(seconds)
    try:
        yield
    finally:
        _lock_wait_seconds.reset(token)


def lock_wait_seconds() -> float:
    """Return how long the current work may wait for a lock."""
    return _lock_wait_seconds.get()
