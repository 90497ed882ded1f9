"""Progress of long-running work. The work reports it, and a command may choose to display it."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar

#: Adds an amount to the work that is done.
Advance = Callable[[float], None]
#: Shows one progress bar during a `with` block. It takes a description, and the total amount if that is known.
Display = Callable[[str, float | None], AbstractContextManager[Advance]]

_display: ContextVar[Display | None] = ContextVar("progress_display", default=None)


@contextmanager
def displayed_by(display: Display) -> Iterator[None]:
    """Send the progress of the work in this block to `display`."""
    token = _display.set(display)
    try:
        yield
    finally:
        _display.reset(token)


def progress_of(description: str, total: float | None = None) -> AbstractContextManager[Advance]:
    """Report progress, as in `with progress_of("Verifying commits", 100) as advance: advance(1)`.

    This costs almost nothing when there is no display.
    """
    display = _display.get()
    if display is None:
        return nullcontext(lambda amount: None)
    return display(description, total)
