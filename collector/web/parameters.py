"""Reading a request's parameters. Each method raises UsageError, which names the parameter."""

import time
from collections.abc import Callable, Collection, Sequence
from typing import TypeVar

from werkzeug.datastructures import MultiDict

from collector.archive.filters import make_query
from collector.config.site import Site
from collector.jobs.selection import JobFilter, SortOrder, own_name_patterns, parse_efficiency, parse_patterns
from collector.render.html.links import Link, Value
from collector.suggestions import did_you_mean, valid_names
from collector.times import midnight_before, parse_time
from collector.usage.ranges import ALL_TIME, START_OF_ALL_TIME, is_whole_days, midnight_of
from slurm import hostlist
from spool.errors import UsageError
from spool.query import Query
from spool.records.times import DAY, LAST_SECOND

T = TypeVar("T")

RANGE = ("from", "to", "cluster")
PATTERNS = ("user", "account", "partition", "name", "outcome", "qos", "group", "workflow")
EFFICIENCIES = ("min_efficiency", "max_efficiency", "max_memory_efficiency", "max_gpu_efficiency")
FILTERS = (*PATTERNS, "me", "node", *EFFICIENCIES)
_MAX_NUMBER, _MAX_NODES = 10**9, 100_000
#: In all the values of one parameter. Each `*` becomes a group in a regular expression, which is slow to compile.
_MAX_STARS = 1000
#: The year that has this time can still be written in every zone.
_LATEST_SECONDS = LAST_SECOND - 400 * DAY


class Parameters:
    def __init__(self, values: MultiDict[str, str], allowed: Collection[str], site: Site) -> None:
        self._values, self._site = values, site
        for name in values:
            if name not in allowed:
                advice = did_you_mean(name, allowed) or valid_names(allowed)
                raise UsageError(f"Unknown parameter {name[:60]!r}{advice}")

    def all(self, name: str) -> list[str]:
        return [text.strip() for text in self._values.getlist(name) if text.strip()]

    def text(self, name: str) -> str | None:
        texts = self.all(name)
        if len(texts) > 1:
            raise UsageError(f"The parameter {name} is given more than once")
        return texts[0] if texts else None

    def parsed(self, name: str, parse: Callable[[str], T]) -> T | None:
        text = self.text(name)
        try:
            return None if text is None else parse(text)
        except (ValueError, UsageError) as error:
            raise UsageError(f"Parameter {name}: {error}") from None

    def number(self, name: str) -> int | None:
        return self.parsed(name, _positive_number)

    def choice(self, name: str, choices: Sequence[str]) -> str | None:
        text = self.text(name)
        if text is not None and text not in choices:
            raise UsageError(f"Parameter {name}: Invalid value {text[:60]!r}{valid_names(choices)}")
        return text

    def order(self, fields: Sequence[str]) -> SortOrder | None:
        return self.parsed("sort", lambda text: SortOrder.parse(text, fields))

    def nodes(self) -> frozenset[str]:
        try:
            return frozenset(hostlist.expand(",".join(self.all("node")), _MAX_NODES))
        except ValueError as error:
            raise UsageError(f"Parameter node: {error}") from None

    def query(self, default_days: int | None = None, *, in_whole_days: bool = False) -> Query:
        """Return the clusters and the range. By default it starts at a midnight some days before its end.

        With `in_whole_days`, a time such as `7d` is a midnight too.
        """
        time_of = self._time_in_whole_days if in_whole_days else self.time
        start = START_OF_ALL_TIME if self.text("from") == ALL_TIME else time_of("from")
        end = time_of("to")
        if start is None and default_days is not None:
            start = midnight_before(time.time() if end is None else end, default_days, self._site.zone)
        return make_query(self._site.config, self.all("cluster"), start, end)

    def _time_in_whole_days(self, name: str) -> float | None:
        if is_whole_days(self.text(name) or ""):
            return self.parsed(name, lambda text: midnight_of(text, time.time(), self._site.zone))
        return self.time(name)

    def time(self, name: str) -> float | None:
        seconds = self.parsed(name, lambda text: parse_time(text, self._site.zone))
        return None if seconds is None else min(max(seconds, 1), _LATEST_SECONDS)

    def _globs(self, name: str) -> list[str]:
        texts = self.all(name)
        if (stars := sum(text.count("*") for text in texts)) > _MAX_STARS:
            raise UsageError(f"The parameter {name} has {stars:,} wildcards (*). Use at most {_MAX_STARS:,}")
        return texts

    def job_filter(self) -> JobFilter:
        patterns = parse_patterns({name: self._globs(name) for name in PATTERNS})
        if self.choice("me", ["1"]):
            if patterns["user"]:
                raise UsageError("Choose either your own jobs or a user, not both")
            patterns["user"] = own_name_patterns()
        least, most, most_memory, most_gpu = (self.parsed(name, _efficiency) for name in EFFICIENCIES)
        return JobFilter(
            patterns=patterns,
            nodes=self.nodes(),
            min_cpu_efficiency=least,
            max_cpu_efficiency=most,
            max_memory_efficiency=most_memory,
            max_gpu_efficiency=most_gpu,
        )

    def link(self, page: str, /, keep: Collection[str], **changes: Value) -> Link:
        """Return a link with some of these parameters. A change to None removes one."""
        return Link(page, {name: self.all(name) or None for name in keep} | changes)

    def key(self, names: Collection[str]) -> tuple[tuple[str, ...], ...]:
        """Return a value that is equal for requests in which these parameters are."""
        return tuple(tuple(self.all(name)) for name in names)


def _positive_number(text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 12 and 0 < int(text) <= _MAX_NUMBER):
        raise ValueError(f"Invalid number {text[:60]!r}. Use 1, 2, 3 and so on")
    return int(text)


def _efficiency(text: str) -> float:
    try:
        return parse_efficiency(text)
    except ValueError as error:
        raise ValueError(f"Invalid efficiency {error}") from None
