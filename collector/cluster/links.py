"""Each link's bit error rate, from mlxlink's readings and the `infiniband` sampler's counters."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime

import msgspec

from collector.cluster.counters import CounterSample, ErrorCounter
from spool.records.metrics import Metrics
from spool.records.sensor import Sensor
from spool.records.times import moment

#: A link's cluster, node and name.
_Key = tuple[str, str, str]
#: The counters from which a rate can be computed, with the most informative first.
_BASES = {"raw": "raw", "effective": "effective", "symbol_error": "estimated"}
#: InfiniBand's error counters stop when all their bits are set.
_WIDTHS = {"symbol_error": 16, "port_rcv_errors": 16, "link_error_recovery": 8, "link_downed": 8}
_MAXIMUMS = {name: 2**width - 1 for name, width in _WIDTHS.items()}
_LINK_UP = 5


class Link(msgspec.Struct, kw_only=True):
    kind: str = "link"
    #: The time of the link's last sample.
    time: datetime
    cluster: str
    node: str
    link: str
    ber: float | None = None
    basis: str | None = None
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
        # A counter that was always saturated gives no rate, but its link may be the worst.
        rate = link.ber if link.ber is not None else 2 if link.saturated else -1
        return (-rate,) if by == "rate" else (-(link.trend or 0), -rate)

    return sorted((_link(key, counters) for key, counters in sorted(links.items())), key=rank)


def _samples(records: Iterable[Sensor | Metrics]) -> Iterator[tuple[_Key, str, CounterSample]]:
    boots: dict[tuple[str, str], float] = {}
    from_files: list[tuple[_Key, str, CounterSample]] = []
    unnamed = (f"unnamed {n}" for n in itertools.count(1))
    for record in records:
        if isinstance(record, Sensor):
            if is_link(record) and record.time_estimated:
                from_files += _of_mlxlink(record, unnamed)
            elif is_link(record):
                yield from _of_mlxlink(record, unnamed)
        elif record.sampler == "infiniband":
            yield from _of_infiniband(record, boots.get((record.cluster, record.node), 0))
        elif record.sampler == "procstat":
            boots[record.cluster, record.node] = _amount(record.values, "boot_time") or 0
    yield from sorted(from_files, key=lambda found: found[2].time)


def _amount(values: Mapping[str, object], name: str) -> float | None:
    value = values.get(name)
    return value if isinstance(value, int | float) and 0 <= value <= 2**70 else None


def _of_infiniband(record: Metrics, boot_time: float) -> Iterator[tuple[_Key, str, CounterSample]]:
    values, time = record.values, record.time.timestamp()
    for metric in values:
        name, _, port = metric.partition("#")
        if name in _MAXIMUMS and (count := _amount(values, metric)) is not None:
            up = values.get(f"phys_state#{port}", _LINK_UP) == _LINK_UP  # a port that is down still shows a rate
            rate = 8 * (_amount(values, f"rate#{port}") or 0) * up
            traffic = _amount(values, f"port_rcv_data#{port}")
            sample = CounterSample(time, int(count), rate, traffic=traffic, boot_time=boot_time)
            yield (record.cluster, record.node, port), name, sample


def _of_mlxlink(record: Sensor, unnamed: Iterator[str]) -> Iterator[tuple[_Key, str, CounterSample]]:
    ports: dict[str | None, dict[str, object]] = {}
    for reading in record.readings:
        ports.setdefault(reading.component, {})[reading.name] = reading.value
    for port, values in ports.items():
        # Two reports without a name may be of two links, so they are never joined.
        key = record.cluster, record.node, port or next(unnamed)
        rate, age = _amount(values, "bit_rate") or 0, _amount(values, "seconds_since_clear")
        for basis in ("raw", "effective"):
            count, ber = _amount(values, f"{basis}_errors"), _amount(values, f"{basis}_ber")
            sample = CounterSample(
                record.time.timestamp(), int(count or 0), rate, age, ber, None, 0, record.time_estimated
            )
            if count is not None:
                yield key, basis, sample
            elif ber is not None:
                yield key, f"{basis}_stated", sample._replace(bit_rate=0)
            else:
                yield key, "down", sample


def _rate(counters: dict[str, ErrorCounter], name: str) -> tuple[float | None, int | None, float | None]:
    """Return the bit error rate, the errors and the seconds.

    They are measured between the samples if possible. Otherwise they are the device's values since its last reset.
    """
    counter = counters.get(name)
    if counter and counter.bits:
        return _rounded(counter.errors / counter.bits), counter.errors, round(counter.seconds, 3)
    if counter and (last := counter.last) and last.age is not None:
        counted = _rounded(last.value / last.age / last.bit_rate) if last.age and last.bit_rate else None
        return counted if last.ber is None else last.ber, last.value, last.age
    if (stated := counters.get(f"{name}_stated") or counter) and stated.last and stated.last.ber is not None:
        return stated.last.ber, None, stated.last.age
    return None, _errors_if_measured(counter), None


def _errors_if_measured(counter: ErrorCounter | None) -> int | None:
    return counter.errors if counter and (counter.errors or counter.seconds) else None


def _rounded(value: float) -> float:
    return float(f"{value:.4g}")


def _link(key: _Key, counters: dict[str, ErrorCounter]) -> Link:
    time = max(counter.last.time for counter in counters.values() if counter.last)
    link = Link(time=moment(time), cluster=key[0], node=key[1], link=key[2])
    rates = {name: _rate(counters, name) for name in _BASES}
    usable = [name for name in _BASES if rates[name][0] is not None] or [name for name in _BASES if name in counters]
    if usable:
        counter = counters.get(usable[0], ErrorCounter())
        link.basis, (link.ber, link.errors, link.seconds) = _BASES[usable[0]], rates[usable[0]]
        link.trend = (trend := counter.trend) and _rounded(trend)
        link.saturated, link.resets = counter.saturated, counter.resets
    link.effective_ber, link.estimated_ber = rates["effective"][0], rates["symbol_error"][0]
    for name in _WIDTHS.keys() - _BASES.keys():
        setattr(link, name, _errors_if_measured(counters.get(name)))
    link.saturated_counters = sorted(name for name, counter in counters.items() if counter.saturated)
    return link
