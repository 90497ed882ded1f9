"""A private temporary directory for one query, which is deleted even if the command is interrupted."""

import os
import shutil
import signal
import tempfile
import threading
from pathlib import Path


def scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="jobspool-sql-")


def exit_on_signals(directory: Path) -> None:
    """Delete the directory and exit when the process gets SIGINT, SIGTERM or SIGHUP.

    A thread waits for the signals, because a running query can prevent Python's own handlers from running. Call this
    before DuckDB starts its threads, so that they inherit the signal mask.
    """
    stop_signals = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    signals = {number for number in stop_signals if signal.getsignal(number) != signal.SIG_IGN}

    def wait_and_exit() -> None:
        number = signal.sigwait(signals)
        for _ in range(3):  # DuckDB may create a file during the deletion.
            shutil.rmtree(directory, ignore_errors=True)
        os._exit(128 + number)

    signal.pthread_sigmask(signal.SIG_BLOCK, signals)
    threading.Thread(target=wait_and_exit, daemon=True).start()
