"""What the built-in samplers share: their keys, and a set that follows what the kernel offers."""

import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import ClassVar

from collector.node.machine import Machine
from collector.node.plugin import Metric, Sampler, Value, Values

#: A metric, the device or "", and the value.
Reading = tuple[Metric, str, Value]


def counter(name: str, unit: str = "") -> Metric:
    return Metric(name, float if unit in ("s", "J") else int, unit, counter=True)


class FileSampler(Sampler):
    options: ClassVar[Mapping[str, str | None]] = {"root": "/", "exclude": ""}

    def configure(self, options: Mapping[str, str]) -> None:
        self.machine = Machine(Path(options["root"]))
        self._set: dict[str, Metric] = {}
        try:
            self._exclude = re.compile(options["exclude"])
        except re.error as error:
            raise ValueError(f"exclude is no regular expression: {error}") from None

    def readings(self) -> Iterator[Reading]:
        raise NotImplementedError

    def sample(self) -> Values:
        self._set, values = {}, {}
        for metric, device, value in self.readings():
            if not self._exclude.fullmatch(device or metric.name):
                self._set[metric.name] = metric
                values[f"{metric.name}#{device}" if device else metric.name] = value
        return values

    def metrics(self) -> Iterable[Metric]:
        return self._set.values()

    def rows(self, name: str) -> Iterator[list[str]]:
        return filter(None, map(str.split, self.machine.read(name).splitlines()))

    def number(self, name: str) -> int | None:
        """The number that a sysfs file starts with. One may be unreadable, or say `N/A (no PMA)`."""
        match = re.match(r"[0-9]+", self.machine.read_or_empty(name))
        return int(match[0]) if match else None
