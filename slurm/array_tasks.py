"""Reading and writing lists of array task indexes, such as `1-100:2,200%5`."""

import bisect
import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Self

#: Slurm's MaxArraySize allows no higher index.
_MAX_INDEX = 4_000_000
_RANGE = re.compile(r"([0-9]{1,7})(?:-([0-9]{1,7})(?::([1-9][0-9]{0,6}))?)?")
_LIMIT = re.compile(r"[0-9]{0,10}")
#: Fewer evenly spaced indexes than this are easier to read as a list than as a range with a step.
_MIN_STEPPED_INDEXES = 5


@dataclass(frozen=True)
class ArrayTasks:
    """Task indexes in ascending order. They are kept as ranges, because an array can have millions."""

    ranges: tuple[range, ...] = ()
    #: How many tasks may run at once.
    limit: int | None = None

    @classmethod
    def parse(cls, text: str | None) -> Self:
        """Read a list as Slurm prints it. One that is invalid or was cut short gives no tasks."""
        items, _, limit = (text or "").partition("%")
        ranges: list[range] = []
        for item in items.split(","):
            if not (match := _RANGE.fullmatch(item)):
                return cls()
            indexes = range(int(match[1]), int(match[2] or match[1]) + 1, int(match[3] or 1))
            if not indexes or indexes[-1] > _MAX_INDEX or (ranges and indexes[0] <= ranges[-1][-1]):
                return cls()
            ranges.append(indexes)
        return cls(tuple(ranges), int(limit or 0) or None) if _LIMIT.fullmatch(limit) else cls()

    @classmethod
    def of(cls, indexes: Iterable[int]) -> Self:
        """Fold indexes into ranges."""
        ordered = sorted(set(indexes))
        ranges = []
        first = 0
        while first < len(ordered):
            last = first
            step = ordered[first + 1] - ordered[first] if first + 1 < len(ordered) else 1
            while last + 1 < len(ordered) and ordered[last + 1] - ordered[last] == step:
                last += 1
            if step > 1 and last - first + 1 < _MIN_STEPPED_INDEXES:
                last = first
            ranges.append(range(ordered[first], ordered[last] + 1, step))
            first = last + 1
        return cls(tuple(ranges))

    def __len__(self) -> int:
        return sum(map(len, self.ranges))

    def __iter__(self) -> Iterator[int]:
        return itertools.chain.from_iterable(self.ranges)

    def __contains__(self, index: int) -> bool:
        position = bisect.bisect_right(self.ranges, index, key=lambda indexes: indexes.start)
        return position > 0 and index in self.ranges[position - 1]

    def __str__(self) -> str:
        """Return the indexes as `sbatch --array` takes them, without the limit."""
        return ",".join(map(_range_text, self.ranges))


def _range_text(indexes: range) -> str:
    if len(indexes) == 1:
        return str(indexes[0])
    span = f"{indexes[0]}-{indexes[-1]}"
    return span if indexes.step == 1 else f"{span}:{indexes.step}"
