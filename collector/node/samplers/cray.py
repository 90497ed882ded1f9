"""The sampler `pm_counters`: the energy that a whole Cray node has used."""

from collections.abc import Iterator

from collector.node.samplers.base import FileSampler, MetricValue, counter


class PmCounters(FileSampler):
    """The file has the joules since the node booted, as in `123456 J 1700000000000000 us`. They include its GPUs."""

    def read_values(self) -> Iterator[MetricValue]:
        if (joules := self.read_number("/sys/cray/pm_counters/energy")) is not None:
            yield MetricValue(counter("energy", "J"), float(joules))
