"""Summing one error counter of one link over its samples, across resets and saturation."""

from dataclasses import dataclass, field
from typing import NamedTuple

_BUCKETS = 64
#: How far a sample's time may be from when its counters were read.
_SLACK_SECONDS = 60
#: A longer gap with a reset in it may have been downtime, in which no bits were sent.
_SILENCE_SECONDS = 900


class CounterSample(NamedTuple):
    time: float
    value: int
    #: Zero while the link is down, or if it is unknown.
    bit_rate: float = 0
    #: Seconds since the counter was cleared, by the device's own clock.
    age: float | None = None
    #: The bit error rate over that time, as the device reports it.
    ber: float | None = None
    #: A traffic counter. It is too large to regain its old value soon after a reset, so it reveals resets.
    traffic: float | None = None
    boot_time: float = 0
    time_estimated: bool = False


@dataclass(slots=True)
class ErrorCounter:
    #: The maximum value, at which the counter stops counting.
    maximum: int | None = None
    last: CounterSample | None = None
    errors: int = 0
    seconds: float = 0
    bits: float = 0
    resets: int = 0
    saturated: bool = False
    _step_seconds: float = 0
    #: Errors and bits by time, in buckets that widen so that there are never many.
    _history: dict[int, tuple[int, float]] = field(default_factory=dict)
    _bucket_seconds: int = 1

    def add(self, now: CounterSample) -> None:
        before = self.last
        if before and (now.time < before.time or (now.time == before.time and not now.time_estimated)):
            return
        self.last = now
        if self.maximum and now.value > self.maximum:  # this device's counter is wider than the standard's
            self.maximum, self.saturated = None, False
        self.saturated |= now.value == self.maximum
        if before and (span := self._span(before, now)):
            errors, seconds = span
            rate = now.bit_rate or before.bit_rate
            self.errors += errors
            self.seconds += seconds if rate else 0
            self.bits += seconds * rate
            if seconds * rate:
                self._remember(now.time - seconds / 2, errors, seconds * rate)

    def _span(self, before: CounterSample, now: CounterSample) -> tuple[int, float] | None:
        """Return the errors between two samples, and the seconds in which they were counted, or None if unknown."""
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
        # The traffic counter can be cleared on its own. An unchanged error count shows that this happened.
        if now.value < before.value or (quieter and not (brief and now.value == before.value > 0)):
            self.resets += 1
            return (now.value, passed) if brief else None
        self._step_seconds = passed
        return None if before.value == self.maximum else (now.value - before.value, passed)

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
        """The error rate in the later half of the transferred bits, divided by the rate in the earlier half."""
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
        # Add one error to each half. That avoids division by zero, and keeps a single error from looking like a surge.
        return ((errors - early_errors) / (1 - share) + 2) / (early_errors / share + 2)
