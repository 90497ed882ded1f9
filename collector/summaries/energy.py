"""Summarising a node's meters of power and energy. This module does no I/O."""

import re
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from operator import sub

from msgspec import Struct
from msgspec.structs import astuple, replace

from collector.archive.gaps import GAP_INTERVALS, estimate_interval
from collector.summaries.bins import POWER_VARIATION, Bins, number
from collector.summaries.processes import LONGEST_INTERVAL
from spool.records.metrics import Metrics
from spool.records.sensor import Sensor
from spool.records.sonar import SampleGpu
from spool.records.usage import LARGEST_AMOUNT, EnergySeries

_WATTS, _JOULES = "W", "J"
#: The source of the power that samples report for each card.
CARDS = "gpu"
_SOURCE = re.compile(rb'"(?:sampler|source)"\s*:\s*"([^"]*)"')


class _Meter(Struct, frozen=True, order=True, gc=False):
    source: str
    name: str
    component: str
    unit: str


class _Reading(Struct, gc=False):
    time: float
    value: float


def may_have_energy(line: bytes) -> bool:
    """Return whether a `metrics` or `sensor` record is worth decoding."""
    return b'"J"' in line or b'"W"' in line


def last_of_each_source(lines: Iterable[bytes], count: int) -> list[bytes]:
    """Return the last records of each sampler or sensor. Their intervals can be very different."""
    by_source: dict[bytes, deque[bytes]] = defaultdict(lambda: deque(maxlen=count))
    for line in lines:
        by_source[match[1] if (match := _SOURCE.search(line)) else b""].append(line)
    return [line for last in by_source.values() for line in last]


class EnergySummariser:
    """Takes each meter's readings in time order. Those with a negative time are only a baseline."""

    def __init__(self) -> None:
        self._readings: dict[_Meter, list[_Reading]] = defaultdict(list)

    def add_metrics(self, time: float, record: Metrics) -> None:
        for key, value in record.values.items():
            name, _, device = key.partition("#")
            unit = record.units.get(name)
            if not isinstance(value, str) and (unit == _WATTS or (unit == _JOULES and name in record.counters)):
                self._add(_Meter(record.sampler or "", name, device, unit), time, value)

    def add_sensors(self, time: float, record: Sensor) -> None:
        if record.time_estimated:
            return
        seen = set()
        for reading in record.readings:
            if reading.value is not None and reading.unit in (_WATTS, _JOULES):
                meter = _Meter(record.source or "", reading.name, reading.component or "", reading.unit)
                if meter in seen:  # two power supplies can have one name
                    meter = replace(meter, name=f"{reading.name} {reading.key}")
                seen.add(meter)
                self._add(meter, time, reading.value)

    def add_cards(self, time: float, cards: list[SampleGpu]) -> None:
        for card in cards:
            if card.power:  # a sample has zero for a power that could not be read
                self._add(_Meter(CARDS, "power", str(card.index), _WATTS), time, card.power)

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
            is_broken = reading.value < last.value if meter.unit == _JOULES else reading.time - last.time >= gap_seconds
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
    times, values = zip(*map(astuple, readings), strict=True)
    before = before or readings[0]
    bins = Bins(before.time, times, gap_seconds)
    watts = bins.rates(map(sub, values, [before.value, *values])) if meter.unit == _JOULES else values
    bins.divide_where_varying([(watts, POWER_VARIATION)])
    return EnergySeries(
        start=bins.start,
        ends=bins.ends,
        readings=bins.readings,
        source=meter.source,
        name=meter.name,
        unit=meter.unit,
        first=number(values[0]),
        last=number(values[-1]),
        joules=bins.counter_gains(before.value, values) if meter.unit == _JOULES else bins.integrals(values),
        component=meter.component or None,
    )
