"""The exit codes of the commands. Code 2, for wrong usage or config, comes from `UsageError`."""

from spool.report import Report

DONE = 0
FAILED = 1
#: Done, but some input was rejected or a source failed.
PARTLY_DONE = 3


def exit_code(*reports: Report) -> int:
    """Return PARTLY_DONE if any report has problems or rejected input."""
    return PARTLY_DONE if any(report.problems or report.rejected for report in reports) else DONE
