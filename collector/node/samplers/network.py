"""The samplers `netdev` and `infiniband`: network interfaces and InfiniBand ports."""

import os
import re
from collections.abc import Iterator

from collector.node.plugin import Metric
from collector.node.samplers.base import FileSampler, MetricValue, counter

_RECEIVED = ("bytes", "packets", "errs", "drop", "fifo", "frame", "compressed", "multicast")
_SENT = ("bytes", "packets", "errs", "drop", "fifo", "colls", "carrier", "compressed")
_NETDEV_COLUMNS = [
    counter(f"{direction}_{name}", "B" if name == "bytes" else "")
    for direction, names in (("receive", _RECEIVED), ("transmit", _SENT))
    for name in names
]
#: These InfiniBand counters count words of four bytes.
_WORD_COUNTER = re.compile(r"port_(?:rcv|xmit)_data(?:_64)?")
_WORD_BYTES = 4


class Netdev(FileSampler):
    def read_values(self) -> Iterator[MetricValue]:
        for line in self.machine.read("/proc/net/dev").splitlines()[2:]:
            device, _, numbers = line.rpartition(":")
            for metric, value in zip(_NETDEV_COLUMNS, numbers.split(), strict=False):
                yield MetricValue(metric, int(value), device.strip())


class Infiniband(FileSampler):
    def read_values(self) -> Iterator[MetricValue]:
        for port in self.machine.glob("/sys/class/infiniband/*/ports/*"):
            *_, card, _, port_number = port.split("/")
            device = f"{card}:{port_number}"
            for file in self.machine.glob(f"{port}/counters*/*"):
                name = os.path.basename(file)
                if (value := self.read_number(file)) is None:
                    continue
                if _WORD_COUNTER.fullmatch(name):
                    yield MetricValue(counter(name, "B"), value * _WORD_BYTES, device)
                else:
                    yield MetricValue(counter(name), value, device)
            for name in ("state", "phys_state"):
                if (value := self.read_number(f"{port}/{name}")) is not None:
                    yield MetricValue(Metric(name), value, device)
            if rate := re.match(r"([0-9.]+) Gb/sec", self.machine.read_or_empty(f"{port}/rate")):
                yield MetricValue(Metric("rate", unit="B/s"), round(float(rate[1]) * 1e9 / 8), device)
