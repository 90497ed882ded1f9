"""The details of a job: the polled fields that describe it, but whose change is not an event by itself."""

import functools
import re

from slurm import values

#: The details in which a user may have put a password or a token.
SENSITIVE_DETAILS = frozenset({"work_directory", "output_path", "submit_line"})
ALL_DETAILS = SENSITIVE_DETAILS | {"group", "dependency", "failed_node", "consumed_energy_joules", "tres_usage"}

MAX_TEXT_LENGTH = 8192
_CUT_MARK = "..."
_DEPENDENCY_STATUS = re.compile(r"\(\w+\)")
_DEPENDENCY_SEPARATOR = re.compile("[,?]")
#: The cache lets jobs with the same text, such as the tasks of an array, share one string.
_shared_text_or_none = functools.lru_cache(maxsize=1024)(values.text_or_none)


def cut_text(text: str) -> str:
    """Return the text, or else as much of its start as fits in MAX_TEXT_LENGTH characters with a final `...`."""
    if len(text) <= MAX_TEXT_LENGTH:
        return text
    return text[: MAX_TEXT_LENGTH - len(_CUT_MARK)] + _CUT_MARK


def limited_text(text: str) -> str | None:
    """Return text that a user wrote, cut if it is too long. Return None for a placeholder."""
    return _shared_text_or_none(cut_text(text))


def parse_dependency(text: str) -> str | None:
    """Return a dependency as `--dependency` takes it: `afterok:5` for `afterok:5(unfulfilled)`."""
    if values.text_or_none(text) is None:
        return None
    return limited_text(_DEPENDENCY_STATUS.sub("", text))


def merge_dependencies(earlier: str | None, later: str | None) -> str | None:
    """Return the conditions of both dependencies. slurmctld drops each condition as soon as it is fulfilled."""
    if not earlier or not later:
        return earlier or later
    earlier_conditions = set(_DEPENDENCY_SEPARATOR.split(earlier))
    added = [condition for condition in _DEPENDENCY_SEPARATOR.split(later) if condition not in earlier_conditions]
    separator = "?" if "?" in earlier + later else ","
    return limited_text(separator.join([earlier, *added]))


def energy_joules(text: str) -> int | None:
    """Parse a consumed energy. Slurm shows 0 if it has no meter, so 0 is unknown."""
    joules = int(text) if text.isdigit() else values.count(text)
    return joules if joules and joules < 2**53 else None
