"""Showing the progress of long work on the standard error: as bars on a terminal, and otherwise as log lines."""

import logging
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from collector.formatting import percent
from spool.progress import Advance, Display

if TYPE_CHECKING:
    from rich.progress import Progress

_LOG_INTERVAL_SECONDS = 30


def progress_display() -> Display:
    return _Bars().show if sys.stderr.isatty() else _logged_progress


@contextmanager
def _logged_progress(description: str, total: float | None) -> Iterator[Advance]:
    done = 0.0
    last_logged = time.monotonic()

    def advance(amount: float) -> None:
        nonlocal done, last_logged
        done += amount
        if time.monotonic() - last_logged >= _LOG_INTERVAL_SECONDS:
            last_logged = time.monotonic()
            logging.info("%s: %s done", description, percent(min(done / total, 1)) if total else f"{done:,.0f}")

    yield advance


class _Bars:
    """One bar for each piece of work. Threads share them, and they are erased when the last one ends."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._progress: Progress | None = None

    @contextmanager
    def show(self, description: str, total: float | None) -> Iterator[Advance]:
        with self._lock:
            if self._progress is None:
                self._progress = _start_progress()
            progress = self._progress
            task = progress.add_task(description, total=total)
        try:
            yield lambda amount: progress.advance(task, amount)
        finally:
            with self._lock:
                progress.remove_task(task)
                if not progress.tasks:
                    progress.stop()
                    self._progress = None


def _start_progress() -> "Progress":
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    progress = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(text_format_no_percentage="{task.completed:,.0f}"),
        TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
    progress.start()
    progress.console.show_cursor(True)  # or it would stay hidden if the process is killed
    return progress
