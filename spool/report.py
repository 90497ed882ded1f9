"""What a pass over some input did."""

import logging
from dataclasses import dataclass, field

log = logging.getLogger(__name__)
_MOST_PROBLEMS = 20


@dataclass
class Report:
    records: int = 0
    duplicates: int = 0
    rejected: int = 0
    #: Whether a budget, or a request to stop, left input for the next pass.
    behind: bool = False
    problems: list[str] = field(default_factory=list)
    #: Worth knowing, and no failure.
    note: str | None = None
    complete_until: float | None = None
    clock_offset: float | None = None

    def add_error(self, problem: object) -> None:
        if len(self.problems) < _MOST_PROBLEMS:
            log.warning("%s", problem)
            self.problems.append(str(problem))
        else:
            self.problems[_MOST_PROBLEMS:] = ["and more problems"]


@dataclass
class Merged(Report):
    #: Records that went back into the spool, and those of them that are over a day ahead.
    held: int = 0
    ahead: int = 0
    #: Records that were skipped because their type and hour are pruned.
    pruned: int = 0
    hours: set[int] = field(default_factory=set)
