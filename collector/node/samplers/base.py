"""The base class of the built-in metric samplers, which read files in `/proc` and `/sys`."""

import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import ClassVar, NamedTuple

from collector.node.machine import Machine
from collector.node.plugin import Metric, Sampler, Value, Values


class MetricValue(NamedTuple):
    metric: Metric
    value: Value
    #: Empty if the value is for the whole machine.
    device: str = ""


def counter(name: str, unit: str = "") -> Metric:
    """Declare a metric that only increases. Seconds and joules are floats, and all other units are integers."""
    return Metric(name, float if unit in ("s", "J") else int, unit, counter=True)


class FileSampler(Sampler):
    """A subclass implements `read_values`. Its metrics are those that the kernel provided in the last sample."""

    options: ClassVar[Mapping[str, str | None]] = {"root": "/", "exclude": ""}

    def configure(self, options: Mapping[str, str]) -> None:
        self.machine = Machine(Path(options["root"]))
        self._metrics: dict[str, Metric] = {}
        try:
            self._exclude = re.compile(options["exclude"])
        except re.error as error:
            raise ValueError(f"Invalid regular expression {options['exclude']!r} for exclude: {error}") from None

    def read_values(self) -> Iterator[MetricValue]:
        raise NotImplementedError

    def sample(self) -> Values:
        self._metrics = {}
        values = {}
        for metric, value, device in self.read_values():
            if not self._exclude.fullmatch(device or metric.name):
                self._metrics[metric.name] = metric
                values[f"{metric.name}#{device}" if device else metric.name] = value
        return values

    def metrics(self) -> Iterable[Metric]:
        return self._metrics.values()

    def read_rows(self, name: str) -> Iterator[list[str]]:
        """Return the words of each line of a file, without empty lines."""
        return filter(None, map(str.split, self.machine.read(name).splitlines()))

    def read_number(self, name: str) -> int | None:
        """Return the number at the start of a sysfs file. None if it is unreadable, or has text like `N/A (no PMA)`."""
        match = re.match(r"[0-9]+", self.machine.read_or_empty(name))
        return int(match[0]) if match else None
