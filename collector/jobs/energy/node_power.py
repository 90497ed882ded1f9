"""A node's power in each slice of an hour, with every watt counted once."""

from collections.abc import Sequence
from itertools import pairwise

from collector.jobs.energy.meters import Meter, Meters
from collector.jobs.energy.slices import Slices, continues_in_next_hour, rates, sums
from spool.records.usage import EnergySeries, Series, Usage

#: No node draws more. A meter that fails often reports the largest number that it can hold.
MAX_NODE_WATTS = 30_000
#: RAPL's counter can wrap around unnoticed between two readings that are further apart.
_MAX_RAPL_STEP_SECONDS = 900
#: The part of the power that goes by memory, on a node whose memory has no meter.
_USUAL_MEMORY_PART = 0.1


class NodePower:
    """Each column is in watts, and has zero where nothing was measured."""

    def __init__(self, summary: Usage, meters: Meters, slices: Slices) -> None:
        self._slices = slices
        self._boots = [boot - summary.time.timestamp() for boot in summary.boots]
        # Each series ends at its last reading of the hour. Those in `leading` decide which time belongs to this
        # summary, and the others are extended to match. A BMC is often read less frequently than the jobs.
        leading: Sequence[Sequence[Series]] = meters.node or meters.packages or list(meters.cards.values())
        if summary.load and meters.node and meters.node[0][0].unit == "W":
            leading = [summary.load]
        node = self._sum_of(meters.node, is_extended=meters.node is not leading)
        packages = self._sum_of(meters.packages, is_extended=meters.packages is not leading)
        memory = self._sum_of(meters.memory, is_extended=True)
        are_cards_extended = bool(meters.node or meters.packages)
        self.cards = {index: self._sum_of([meter], are_cards_extended) for index, meter in meters.cards.items()}
        if meters.node:
            self._follow_parts(node, meters.node[0], [packages, memory, *self.cards.values()])
        #: The power without that of the GPUs in `cards`, and the part of it that goes by memory, from 0 to 1.
        self.host = [0.0] * slices.count
        self.memory_part = [_USUAL_MEMORY_PART] * slices.count
        self.is_whole_node = [watts > 0 for watts in node]
        self.has_host = [max(watts) > 0 for watts in zip(node, packages, strict=True)]
        for index in range(slices.count):
            if packages[index]:
                self.host[index] = packages[index] + memory[index]
                self.memory_part[index] = memory[index] / self.host[index] or _USUAL_MEMORY_PART
            if node[index]:
                self.host[index] = self._without_cards(node[index], index)
        #: The time that the summary accounts for. What is before and after it belongs to the adjoining hours.
        self.start = max((meter[0].start for meter in leading if meter[0].start < 0), default=slices.edges[0])
        next_starts = (meter[-1].ends[-1] for meter in leading if continues_in_next_hour(meter[-1]))
        self.end = min(next_starts, default=slices.edges[-1])

    def _follow_parts(self, node: list[float], meter: Meter, parts: list[list[float]]) -> None:
        """Spread the energy of each of the node's bins like that of its parts, which are often read more frequently."""
        of_parts, edges = sums(parts, len(node)), self._slices.edges
        for series in meter:
            for start, end in pairwise([series.start, *series.ends]):
                in_bin = self._slices.between(start, end)
                joules = sum(of_parts[index] * (edges[index + 1] - edges[index]) for index in in_bin)
                stop = len(node) if end == meter[-1].ends[-1] else in_bin.stop  # the last bin may be extended
                indexes = [index for index in range(in_bin.start, stop) if node[index]]
                has_gap = any(len({part[index] > 0 for index in indexes}) > 1 for part in parts)
                if joules and not has_gap:
                    mean = joules / (end - start)
                    for index in indexes:
                        node[index] = max(node[index] - mean, 0) + of_parts[index] * min(node[index] / mean, 1)

    def _without_cards(self, node_watts: float, index: int) -> float:
        """Subtract the GPUs from the node's power. They are read at other moments, so they can seem to exceed it."""
        card_watts = sum(card[index] for card in self.cards.values())
        if card_watts > node_watts:
            for card in self.cards.values():
                card[index] *= node_watts / card_watts
        return max(node_watts - card_watts, 0)

    def _sum_of(self, meters: list[Meter], is_extended: bool) -> list[float]:
        """Return the total power of some meters, in the slices in which all of them were read."""
        columns = []
        for meter in meters:
            column: list[float | None] = [None] * self._slices.count
            for series in meter:
                backwards = is_extended and series.start < 0
                forwards = is_extended and series is meter[-1] and continues_in_next_hour(series)
                self._slices.write(column, series, self._watts(series), backwards, forwards)
            columns.append(column)
        totals = [0.0 if None in watts else sum(watts) for watts in zip(*columns, strict=True)]
        return totals or [0.0] * self._slices.count

    def _watts(self, series: EnergySeries) -> list[float | None]:
        """Return the power in each bin, or None if its reading cannot be trusted."""
        bins = zip(pairwise([series.start, *series.ends]), series.readings, rates(series, series.joules), strict=True)
        found: list[float | None] = []
        for (start, end), readings, watts in bins:
            # After a reboot a counter can be higher than before it, although it has started again.
            has_restarted = series.unit == "J" and any(start < boot <= end for boot in self._boots)
            may_have_wrapped = series.source == "rapl" and end - start > readings * _MAX_RAPL_STEP_SECONDS
            found.append(None if has_restarted or may_have_wrapped or start == end or watts > MAX_NODE_WATTS else watts)
        return found
