"""One error counter of one link, folded over its samples."""

from dataclasses import dataclass, field
from typing import NamedTuple

_BUCKETS = 64
#: How far a sample's time may be from when its counters were read.
_SLACK_SECONDS = 60
#: A longer silence with a reset in it may have been downtime, in which no bits were sent.
_SILENCE_SECONDS = 900


class Sample(NamedTuple):
    time: float
    value: int
    #: Zero while the link is down, or if it is unknown.
    bit_rate: float = 0
    #: Seconds since the counter was cleared, by the device's own clock.
    age: float | None = None
    #: The device's own rate over that time.
    ber: float | None = None
    #: A counter that is far too busy to regain its old value soon after a reset.
    traffic: float | None = None
    boot_time: float = 0
    time_estimated: bool = False


@dataclass(slots=True)
class Counter:
    #: The value at which it stops.
    top: int | None = None
    last: Sample | None = None
    errors: int = 0
    seconds: float = 0
    bits: float = 0
    resets: int = 0
    saturated: bool = False
    _step_seconds: float = 0
    #: Errors and bits by time, in buckets that widen so that there are never many.
    _history: dict[int, tuple[int, float]] = field(default_factory=dict)
    _bucket_seconds: int = 1

    def add(self, now: Sample) -> None:
        before = self.last
        if before and (now.time < before.time or (now.time == before.time and not now.time_estimated)):
            return
        self.last = now
        if self.top and now.value > self.top:  # this device's counter is wider than the standard's
            self.top, self.saturated = None, False
        self.saturated |= now.value == self.top
        if before and (span := self._span(before, now)):
            errors, seconds = span
            rate = now.bit_rate or before.bit_rate
            self.errors += errors
            self.seconds += seconds if rate else 0
            self.bits += seconds * rate
            if seconds * rate:
                self._remember(now.time - seconds / 2, errors, seconds * rate)

    def _span(self, before: Sample, now: Sample) -> tuple[int, float] | None:
        """The errors between two samples, and the time in which they were counted. None if that cannot be known."""
        passed = now.time - before.time
        if now.age is not None and before.age is not None:
            timed = not (now.time_estimated or before.time_estimated)
            if now.value >= before.value and now.age >= max(before.age, passed - _SLACK_SECONDS if timed else 0):
                return now.value - before.value, now.age - before.age
            self.resets += 1
            return now.value, min(now.age, passed) if timed else now.age
        if before.time < now.boot_time < now.time:
            self.resets += 1
            return now.value, now.time - now.boot_time
        quieter = now.traffic is not None and before.traffic is not None and now.traffic < before.traffic
        brief = passed <= max(_SILENCE_SECONDS, 2 * self._step_seconds)
        # Traffic can be cleared alone, which an error count that has not moved gives away.
        if now.value < before.value or (quieter and not (brief and now.value == before.value > 0)):
            self.resets += 1
            return (now.value, passed) if brief else None
        self._step_seconds = passed
        return None if before.value == self.top else (now.value - before.value, passed)

    def _remember(self, time: float, errors: int, bits: float) -> None:
        spans = [(int(time // self._bucket_seconds), (errors, bits))]
        if len(self._history) >= _BUCKETS:
            spans = [(key // 2, span) for key, span in (*self._history.items(), *spans)]
            self._history, self._bucket_seconds = {}, self._bucket_seconds * 2
        for key, (errors, bits) in spans:
            had = self._history.get(key, (0, 0))
            self._history[key] = (had[0] + errors, had[1] + bits)

    @property
    def trend(self) -> float | None:
        """The rate in the later half of its bits, over that in the earlier half."""
        spans = [span for _, span in sorted(self._history.items())]
        if len(spans) < 2:
            return None
        errors, bits = sum(span[0] for span in spans), sum(span[1] for span in spans)
        early_errors, early_bits = spans[0]
        for more_errors, more_bits in spans[1:-1]:
            if early_bits + more_bits / 2 > bits / 2:
                break
            early_errors, early_bits = early_errors + more_errors, early_bits + more_bits
        if not 0 < (share := early_bits / bits) < 1:
            return None
        # One more error in each half keeps none from dividing, and a single one from looking like a surge.
        return ((errors - early_errors) / (1 - share) + 2) / (early_errors / share + 2)
