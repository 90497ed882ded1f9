"""The energy that processors and memory have used."""

import os
from collections.abc import Iterator, Mapping

from collector.node.samplers.base import FileSampler, Reading, counter


class Rapl(FileSampler):
    """The hardware's counter wraps within the hour, so the wraps seen since this sampler began are added."""

    def configure(self, options: Mapping[str, str]) -> None:
        super().configure(options)
        self._last: dict[str, tuple[int, int]] = {}

    def readings(self) -> Iterator[Reading]:
        for zone in map(os.path.dirname, self.machine.glob("/sys/class/powercap/intel-rapl:*/energy_uj")):
            now = int(self.machine.read(f"{zone}/energy_uj"))
            before, wrapped = self._last.get(zone, (now, 0))
            if now < before:
                wrapped += int(self.machine.read(f"{zone}/max_energy_range_uj"))
            self._last[zone] = now, wrapped
            name = self.machine.read(f"{zone}/name").strip()
            yield counter("energy", "J"), f"{name}:{zone.partition('intel-rapl:')[2]}", (now + wrapped) / 1e6
