"""Each link's bit error rate, from mlxlink's readings and the `infiniband` sampler's counters."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from typing import NamedTuple

import msgspec

from collector.cluster.counters import CounterSample, ErrorCounter
from spool.records.metrics import Metrics
from spool.records.sensor import Sensor
from spool.records.times import moment

#: A link's cluster, node and name.
_Key = tuple[str, str, str]
#: The counters from which a rate can be computed, with the most informative first.
_BASIS_BY_COUNTER = {"raw": "raw", "effective": "effective", "symbol_error": "estimated"}
#: InfiniBand's error counters stop when all their bits are set.
_COUNTER_BITS = {"symbol_error": 16, "port_rcv_errors": 16, "link_error_recovery": 8, "link_downed": 8}
_MAXIMUMS = {name: 2**width - 1 for name, width in _COUNTER_BITS.items()}
_LINK_UP = 5
#: A larger reading is impossible, and could overflow the arithmetic.
_MAX_READING = 2**70
#: For sorting links that have no rate. A real rate is from 0 to 1.
_WORSE_THAN_ANY_RATE = 2
_BETTER_THAN_ANY_RATE = -1


class Link(msgspec.Struct, kw_only=True):
    kind: str = "link"
    #: The time of the link's last sample.
    time: datetime
    cluster: str
    node: str
    link: str
    #: The bit error rate.
    ber: float | None = None
    #: Which counter the rate is from: `raw`, `effective` or `estimated`.
    basis: str | None = None
    #: The number of errors, and the length of the period in which they were counted.
    errors: int | None = None
    seconds: float | None = None
    trend: float | None = None
    #: The counter reached its maximum at some time, so `ber` is a lower bound.
    saturated: bool = False
    resets: int = 0
    effective_ber: float | None = None
    estimated_ber: float | None = None
    port_rcv_errors: int | None = None
    link_error_recovery: int | None = None
    link_downed: int | None = None
    saturated_counters: list[str] = []


def is_link(sensor: Sensor) -> bool:
    return sensor.source == "mlxlink"


def ranked_links(records: Iterable[Sensor | Metrics], by: str = "rate") -> list[Link]:
    """Return the links with the worst first, by "rate" or by "trend".

    A node's records of one type must be in time order, unless their times were estimated from files.
    """
    links: dict[_Key, dict[str, ErrorCounter]] = {}
    for key, name, sample in _samples(records):
        counters = links.setdefault(key, {})
        if name not in counters:
            counters[name] = ErrorCounter(_MAXIMUMS.get(name))
        counters[name].add(sample)

    def rank(link: Link) -> tuple[float, ...]:
        if link.ber is not None:
            rate = link.ber
        elif link.saturated:  # a counter that was always saturated gives no rate, but its link may be the worst
            rate = _WORSE_THAN_ANY_RATE
        else:
            rate = _BETTER_THAN_ANY_RATE
        return (-rate,) if by == "rate" else (-(link.trend or 0), -rate)

    return sorted((_link(key, counters) for key, counters in sorted(links.items())), key=rank)


def _samples(records: Iterable[Sensor | Metrics]) -> Iterator[tuple[_Key, str, CounterSample]]:
    boots: dict[tuple[str, str], float] = {}
    from_files: list[tuple[_Key, str, CounterSample]] = []
    unnamed = (f"unnamed {n}" for n in itertools.count(1))
    for record in records:
        if isinstance(record, Sensor):
            if is_link(record) and record.time_estimated:
                from_files += _mlxlink_samples(record, unnamed)
            elif is_link(record):
                yield from _mlxlink_samples(record, unnamed)
        elif record.sampler == "infiniband":
            yield from _infiniband_samples(record, boots.get((record.cluster, record.node), 0))
        elif record.sampler == "procstat":
            boots[record.cluster, record.node] = _valid_number(record.values, "boot_time") or 0
    yield from sorted(from_files, key=lambda found: found[2].time)


def _valid_number(values: Mapping[str, object], name: str) -> float | None:
    value = values.get(name)
    return value if isinstance(value, int | float) and 0 <= value <= _MAX_READING else None


def _infiniband_samples(record: Metrics, boot_time: float) -> Iterator[tuple[_Key, str, CounterSample]]:
    values, time = record.values, record.time.timestamp()
    for metric in values:
        name, _, port = metric.partition("#")
        if name in _MAXIMUMS and (count := _valid_number(values, metric)) is not None:
            is_up = values.get(f"phys_state#{port}", _LINK_UP) == _LINK_UP  # a port that is down still shows a rate
            bytes_per_second = _valid_number(values, f"rate#{port}") or 0
            bit_rate = 8 * bytes_per_second if is_up else 0
            traffic = _valid_number(values, f"port_rcv_data#{port}")
            sample = CounterSample(time, int(count), bit_rate, traffic=traffic, boot_time=boot_time)
            yield (record.cluster, record.node, port), name, sample


def _mlxlink_samples(record: Sensor, unnamed: Iterator[str]) -> Iterator[tuple[_Key, str, CounterSample]]:
    ports: dict[str | None, dict[str, object]] = {}
    for reading in record.readings:
        ports.setdefault(reading.component, {})[reading.name] = reading.value
    for port, values in ports.items():
        # Reports without a port name may come from different links, so each gets its own key.
        key = record.cluster, record.node, port or next(unnamed)
        bit_rate = _valid_number(values, "bit_rate") or 0
        age = _valid_number(values, "seconds_since_clear")
        for basis in ("raw", "effective"):
            count, ber = _valid_number(values, f"{basis}_errors"), _valid_number(values, f"{basis}_ber")
            sample = CounterSample(
                record.time.timestamp(),
                int(count or 0),
                bit_rate,
                age=age,
                ber=ber,
                time_estimated=record.time_estimated,
            )
            if count is not None:
                yield key, basis, sample
            elif ber is not None:
                yield key, f"{basis}_stated", sample._replace(bit_rate=0)
            else:
                yield key, "down", sample


class _ErrorRate(NamedTuple):
    ber: float | None
    errors: int | None
    seconds: float | None


def _rate(counters: dict[str, ErrorCounter], name: str) -> _ErrorRate:
    """Return the rate between the samples if possible, and otherwise the device's values since its last reset."""
    counter = counters.get(name)
    if counter and counter.bits:
        return _ErrorRate(_rounded(counter.errors / counter.bits), counter.errors, round(counter.seconds, 3))
    last = counter.last if counter else None
    if last and last.age is not None:
        ber = last.ber
        if ber is None and last.age and last.bit_rate:
            ber = _rounded(last.value / last.age / last.bit_rate)
        return _ErrorRate(ber, last.value, last.age)
    device_reported = counters.get(f"{name}_stated") or counter
    last = device_reported.last if device_reported else None
    if last and last.ber is not None:
        return _ErrorRate(last.ber, None, last.age)
    return _ErrorRate(None, _errors_if_measured(counter), None)


def _errors_if_measured(counter: ErrorCounter | None) -> int | None:
    return counter.errors if counter and (counter.errors or counter.seconds) else None


def _rounded(value: float) -> float:
    return float(f"{value:.4g}")


def _link(key: _Key, counters: dict[str, ErrorCounter]) -> Link:
    time = max(counter.last.time for counter in counters.values() if counter.last)
    cluster, node, link_name = key
    link = Link(time=moment(time), cluster=cluster, node=node, link=link_name)
    rates = {name: _rate(counters, name) for name in _BASIS_BY_COUNTER}
    with_rate = [name for name in _BASIS_BY_COUNTER if rates[name].ber is not None]
    if usable := with_rate or [name for name in _BASIS_BY_COUNTER if name in counters]:
        best = usable[0]
        counter = counters.get(best, ErrorCounter())
        link.basis = _BASIS_BY_COUNTER[best]
        link.ber, link.errors, link.seconds = rates[best]
        link.trend = None if counter.trend is None else _rounded(counter.trend)
        link.saturated = counter.saturated
        link.resets = counter.resets
    link.effective_ber = rates["effective"].ber
    link.estimated_ber = rates["symbol_error"].ber
    link.port_rcv_errors = _errors_if_measured(counters.get("port_rcv_errors"))
    link.link_error_recovery = _errors_if_measured(counters.get("link_error_recovery"))
    link.link_downed = _errors_if_measured(counters.get("link_downed"))
    link.saturated_counters = sorted(name for name, counter in counters.items() if counter.saturated)
    return link
