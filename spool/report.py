"""The counts and errors of one pass over some input."""

import logging
from collections import Counter
from dataclasses import dataclass, field

log = logging.getLogger(__name__)
_MAX_PROBLEMS = 20


@dataclass
class Report:
    records: int = 0
    duplicates: int = 0
    rejected: int = 0
    #: Whether input is left for the next pass, because of a size limit or a request to stop.
    has_backlog: bool = False
    problems: list[str] = field(default_factory=list)
    #: Information for the administrator that is not an error.
    note: str | None = None
    #: All data before this time, in seconds since the epoch, has been collected. The next run continues from here.
    complete_until: float | None = None
    #: By how many seconds this machine's clock is ahead of the spool's file server.
    clock_offset: float | None = None

    def add_error(self, problem: object) -> None:
        """Log an error and add it to `problems`, unless there are too many already."""
        if len(self.problems) < _MAX_PROBLEMS:
            log.warning("%s", problem)
            self.problems.append(str(problem))
        else:
            self.problems[_MAX_PROBLEMS:] = ["More errors occurred and are not listed"]


@dataclass
class MergeReport(Report):
    """The result of a merge or an import."""

    #: Records that were put back into the spool.
    held: int = 0
    #: The held records whose time is more than a day in the future.
    future_records: int = 0
    #: Records that were skipped because their type and hour are pruned.
    pruned: int = 0
    #: How many of `records` are of each type.
    records_by_kind: Counter[str] = field(default_factory=Counter)
    #: The hours to which records were added.
    hours: set[int] = field(default_factory=set)
