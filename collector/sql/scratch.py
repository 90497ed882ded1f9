"""A private directory for one query, which goes even if the command is stopped."""

import os
import shutil
import signal
import tempfile
import threading
from pathlib import Path


def scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="jobspool-sql-")


def exit_on_signals(directory: Path) -> None:
    """Call this before DuckDB starts its threads. While it works, it can keep Python's own handlers from running."""
    signals = {s for s in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP) if signal.getsignal(s) != signal.SIG_IGN}

    def wait() -> None:
        number = signal.sigwait(signals)
        for _ in range(3):  # DuckDB may add a file meanwhile
            shutil.rmtree(directory, ignore_errors=True)
        os._exit(128 + number)

    signal.pthread_sigmask(signal.SIG_BLOCK, signals)
    threading.Thread(target=wait, daemon=True).start()
