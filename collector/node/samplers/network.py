"""Network interfaces and InfiniBand ports."""

import os
import re
from collections.abc import Iterator

from collector.node.plugin import Metric
from collector.node.samplers.base import FileSampler, Reading, counter

_RECEIVED = ("bytes", "packets", "errs", "drop", "fifo", "frame", "compressed", "multicast")
_SENT = ("bytes", "packets", "errs", "drop", "fifo", "colls", "carrier", "compressed")
_NETDEV = [
    counter(f"{way}_{name}", "B" if name == "bytes" else "")
    for way, names in (("receive", _RECEIVED), ("transmit", _SENT))
    for name in names
]
_IN_WORDS = re.compile(r"port_(?:rcv|xmit)_data(?:_64)?")


class Netdev(FileSampler):
    def readings(self) -> Iterator[Reading]:
        for line in self.machine.read("/proc/net/dev").splitlines()[2:]:
            device, _, numbers = line.rpartition(":")
            for metric, value in zip(_NETDEV, numbers.split(), strict=False):
                yield metric, device.strip(), int(value)


class Infiniband(FileSampler):
    def readings(self) -> Iterator[Reading]:
        for port in self.machine.glob("/sys/class/infiniband/*/ports/*"):
            device = f"{port.split('/')[-3]}:{os.path.basename(port)}"
            for file in self.machine.glob(f"{port}/counters*/*"):
                name = os.path.basename(file)
                if (value := self.number(file)) is not None:
                    in_words = _IN_WORDS.fullmatch(name)  # of four bytes
                    yield counter(name, "B" if in_words else ""), device, value * (4 if in_words else 1)
            for name in ("state", "phys_state"):
                if (value := self.number(f"{port}/{name}")) is not None:
                    yield Metric(name), device, value
            if rate := re.match(r"([0-9.]+) Gb/sec", self.machine.read_or_empty(f"{port}/rate")):
                yield Metric("rate", unit="B/s"), device, round(float(rate[1]) * 1e9 / 8)
