"""Log messages on the standard error."""

import logging
import os
import sys
import textwrap
from contextlib import suppress

from spool.records.names import printable

#: syslog's priorities. Everything else is an error, which is 3.
_PRIORITIES = {logging.INFO: 6, logging.WARNING: 4}
_PREFIX = "jobspool: "


class _Formatter(logging.Formatter):
    """Writes one line for each message. On a terminal, a long one is broken at spaces."""

    def __init__(self) -> None:
        super().__init__()
        self._to_journal = False
        self._width = 0
        with suppress(OSError):
            status = os.fstat(2)
            self._to_journal = os.environ.get("JOURNAL_STREAM") == f"{status.st_dev}:{status.st_ino}"
            self._width = os.get_terminal_size(2).columns

    def formatMessage(self, record: logging.LogRecord) -> str:
        message = printable(record.message)
        if self._to_journal:  # journald adds the time and the program's name, and reads the priority
            return f"<{_PRIORITIES.get(record.levelno, 3)}>{message}"
        if self._width:
            return textwrap.fill(
                _PREFIX + message, self._width, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
            )
        return _PREFIX + message


class _StderrHandler(logging.Handler):
    """Looks up `sys.stderr` for each message, because a progress bar replaces it while it is shown."""

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError):
            sys.stderr.write(self.format(record) + "\n")
            sys.stderr.flush()


def set_up_logging() -> None:
    handler = _StderrHandler()
    handler.setFormatter(_Formatter())
    logging.basicConfig(level=logging.INFO, handlers=[handler])
