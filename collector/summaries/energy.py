"""Summarising a node's meters of power and energy. This module does no I/O."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from collector.archive.gaps import GAP_INTERVALS, estimate_interval
from collector.summaries.bins import Bins, number
from collector.summaries.processes import LONGEST_INTERVAL
from spool.records.metrics import Metrics
from spool.records.sensor import Sensor
from spool.records.sonar import SampleGpu
from spool.records.usage import LARGEST_AMOUNT, EnergySeries

_WATTS, _JOULES = "W", "J"


class _Meter(NamedTuple):
    source: str
    name: str
    component: str
    is_counter: bool


class _Reading(NamedTuple):
    time: float
    value: float


def may_have_energy(line: bytes) -> bool:
    """Return whether a `metrics` or `sensor` record is worth decoding."""
    return b'"J"' in line or b'"W"' in line


class EnergySummariser:
    """Takes each meter's readings in time order. Those with a negative time are only a baseline."""

    def __init__(self) -> None:
        self._readings: dict[_Meter, list[_Reading]] = defaultdict(list)

    def add_metrics(self, time: float, record: Metrics) -> None:
        for key, value in record.values.items():
            name, _, device = key.partition("#")
            unit = record.units.get(name)
            if not isinstance(value, str) and (unit == _WATTS or (unit == _JOULES and name in record.counters)):
                self._add(_Meter(record.sampler or "", name, device, unit == _JOULES), time, value)

    def add_sensors(self, time: float, record: Sensor) -> None:
        if record.time_estimated:
            return
        seen = set()
        for reading in record.readings:
            if reading.value is not None and reading.unit in (_WATTS, _JOULES):
                meter = _Meter(record.source or "", reading.name, reading.component or "", reading.unit == _JOULES)
                if meter in seen:  # two power supplies can have one name
                    meter = meter._replace(name=f"{reading.name} {reading.key}")
                seen.add(meter)
                self._add(meter, time, reading.value)

    def add_cards(self, time: float, cards: list[SampleGpu]) -> None:
        for card in cards:
            if card.power:  # a sample has zero for a power that could not be read
                self._add(_Meter("gpu", "power", str(card.index), False), time, card.power)

    def _add(self, meter: _Meter, time: float, value: float) -> None:
        readings = self._readings[meter]
        if 0 <= value <= LARGEST_AMOUNT and (not readings or time > readings[-1].time):
            readings.append(_Reading(time, value))

    def series(self) -> list[EnergySeries]:
        return [series for meter, readings in sorted(self._readings.items()) for series in _series(meter, readings)]


def _series(meter: _Meter, readings: list[_Reading]) -> Iterator[EnergySeries]:
    """Yield a meter's series. A new one begins when a counter restarts, or after a gap in a power's readings."""
    times = [reading.time for reading in readings]
    interval = estimate_interval(times) if len(times) > 2 else None
    gap_seconds = GAP_INTERVALS * interval if interval else LONGEST_INTERVAL
    before: _Reading | None = None
    unbroken: list[_Reading] = []
    for reading in readings:
        if last := unbroken[-1] if unbroken else before:
            is_broken = reading.value < last.value if meter.is_counter else reading.time - last.time >= gap_seconds
            if is_broken:
                if unbroken:
                    yield _unbroken_series(meter, before, unbroken, gap_seconds)
                before, unbroken = None, []
        if reading.time < 0:
            before = reading
        else:
            unbroken.append(reading)
    if unbroken:
        yield _unbroken_series(meter, before, unbroken, gap_seconds)


def _unbroken_series(
    meter: _Meter, before: _Reading | None, readings: list[_Reading], gap_seconds: float
) -> EnergySeries:
    times, values = zip(*readings, strict=True)
    before = before or readings[0]
    bins = Bins(before.time, times, gap_seconds)
    series = EnergySeries(bins.start, bins.ends, bins.readings, meter.source, meter.name, [], meter.component or None)
    if meter.is_counter:
        series.joules = bins.sums(
            [value - earlier for earlier, value in zip([before.value, *values], values, strict=False)]
        )
        series.first_joules, series.last_joules = number(values[0]), number(values[-1])
    else:
        series.joules = bins.integrals(values)
    return series
