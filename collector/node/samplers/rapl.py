"""The sampler `rapl`: the energy that CPUs and memory have used."""

import os
from collections.abc import Iterator, Mapping

from collector.node.samplers.base import FileSampler, MetricValue, counter


class Rapl(FileSampler):
    """The hardware counter wraps around within an hour. The wraps since the sampler started are added to its value."""

    def configure(self, options: Mapping[str, str]) -> None:
        super().configure(options)
        # Both are in microjoules, by zone.
        self._previous_uj: dict[str, int] = {}
        self._wrapped_uj: dict[str, int] = {}

    def read_values(self) -> Iterator[MetricValue]:
        for zone in map(os.path.dirname, self.machine.glob("/sys/class/powercap/intel-rapl:*/energy_uj")):
            current_uj = int(self.machine.read(f"{zone}/energy_uj"))
            self._wrapped_uj.setdefault(zone, 0)
            if current_uj < self._previous_uj.get(zone, current_uj):
                self._wrapped_uj[zone] += int(self.machine.read(f"{zone}/max_energy_range_uj"))
            self._previous_uj[zone] = current_uj
            name = self.machine.read(f"{zone}/name").strip()
            zone_number = zone.partition("intel-rapl:")[2]
            joules = (current_uj + self._wrapped_uj[zone]) / 1e6
            yield MetricValue(counter("energy", "J"), joules, device=f"{name}:{zone_number}")
