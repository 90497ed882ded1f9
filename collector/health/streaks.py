"""The times of samples or polls in a compact form that still shows every gap."""

import bisect
import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from operator import attrgetter, sub

from msgspec import Struct

from collector.archive.gaps import GAP_INTERVALS, MIN_SAMPLES, Stretch, estimate_interval

#: A streak ends at a step of this many intervals. That is less than a gap, because a later report may differ a little.
_LONG_STEP = 1.25
#: Without a reported interval, a streak ends at a step that differs from the usual one by this share and these seconds.
_JITTER_SHARE, _JITTER_SECONDS = 0.02, 2
#: A step that has more than this share of all steps is the interval, whatever the others are.
_DOMINANT_SHARE = 0.8

#: The time of a heartbeat, and the interval that it reports for the time since the report before it.
IntervalReport = tuple[float, float]


class Streak(Struct, array_like=True, gc=False):
    """Times from `first` to `last` that are about `step` apart, or less if heartbeats report an interval.

    The step is 0 if it is unknown.
    """

    first: float
    last: float
    step: float

    @property
    def step_count(self) -> int:
        return max(round((self.last - self.first) / self.step), 1) if self.last > self.first else 0

    def times(self) -> list[float]:
        """Return evenly spaced times in place of the real ones."""
        count = self.step_count
        return [self.first + (self.last - self.first) * index / count for index in range(count)] + [self.last]


def streaks_of(times: Sequence[float], reported_interval: float | None) -> list[Streak]:
    """Return the streaks of one hour's sorted times."""
    usual_step = estimate_interval(times) if len(times) >= MIN_SAMPLES else None
    step = min(filter(None, (usual_step, reported_interval)), default=0)
    lowest, highest = _step_limits(step, is_reported=bool(reported_interval))
    steps = map(sub, times[1:], times)
    breaks = [index for index, length in enumerate(steps, 1) if not lowest <= length < highest]
    bounds = itertools.pairwise([0, *breaks, len(times)]) if times else ()
    return [Streak(times[start], times[stop - 1], step) for start, stop in bounds]


def _step_limits(step: float, *, is_reported: bool) -> tuple[float, float]:
    """Return the range of the steps within a streak. Without reports it is narrow, because any interval may apply."""
    if is_reported:
        return 0, _LONG_STEP * step
    jitter = max(_JITTER_SHARE * step, _JITTER_SECONDS)
    return step - jitter, min(step + jitter, _LONG_STEP * step)


def extend_streaks(streaks: list[Streak], later: list[Streak], *, is_reported: bool) -> None:
    """Add later streaks. The first of them may continue the last one so far."""
    if streaks and later:
        last, following = streaks[-1], later[0]
        lowest, highest = _step_limits(last.step, is_reported=is_reported)
        if last.step == following.step and lowest <= following.first - last.last < highest:
            last.last = following.last
            later = later[1:]
    streaks += later


def extend_reports(reports: list[IntervalReport], later: list[IntervalReport]) -> None:
    """Add later reports. Of consecutive ones with the same interval, only the last is needed."""
    for report in later:
        if reports and reports[-1][1] == report[1]:
            reports.pop()
        reports.append(report)


def _estimate(streaks: Sequence[Streak]) -> float | None:
    """Return the usual step of sorted streaks, or None if they have fewer than three times."""
    steps_between = [later.first - earlier.last for earlier, later in itertools.pairwise(streaks)]
    counts: Counter[float] = Counter()
    for streak in streaks:
        counts[streak.step] += streak.step_count
    total = counts.total() + len(steps_between)
    if total < 2:
        return None
    ((step, count),) = counts.most_common(1)
    if count > _DOMINANT_SHARE * total and min(steps_between, default=1) > 0:
        return step
    return estimate_interval(sorted(time for streak in streaks for time in streak.times()))


class Schedule:
    """The interval that applied at each time: as heartbeats report it, or else as the times themselves show."""

    def __init__(self, reports: Sequence[IntervalReport], streaks: Sequence[Streak], default: float) -> None:
        self._reports = sorted(reports)
        self._streaks = sorted(streaks, key=attrgetter("first"))
        self._estimate = default if reports else _estimate(self._streaks) or default

    def interval_at(self, time: float) -> float:
        if not self._reports:
            return self._estimate
        index = min(bisect.bisect_left(self._reports, (time, 0)), len(self._reports) - 1)
        _, interval = self._reports[index]
        return interval

    def change_times(self) -> list[float]:
        """Return the times at which the interval may have changed."""
        return [time for time, _ in self._reports[:-1]]

    def stretches(self) -> list[Stretch]:
        """Return the stretches without gaps, in order."""
        stretches: list[Stretch] = []
        for piece in sorted(self._pieces(), key=attrgetter("first")):
            current = stretches[-1] if stretches else None
            if not current or piece.first - current.last >= GAP_INTERVALS * max(
                current.last_interval, piece.first_interval
            ):
                stretches.append(piece)
            elif piece.last > current.last:
                current.last, current.last_interval = piece.last, piece.last_interval
        return stretches

    def _pieces(self) -> Iterator[Stretch]:
        for streak in self._streaks:
            first_interval, last_interval = self.interval_at(streak.first), self.interval_at(streak.last)
            if streak.step < GAP_INTERVALS * min(first_interval, last_interval):
                yield Stretch(streak.first, streak.last, first_interval, last_interval)
            else:  # samples were regular, but much rarer than they were due
                for time in streak.times():
                    interval = self.interval_at(time)
                    yield Stretch(time, time, interval, interval)
