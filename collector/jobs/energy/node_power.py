"""A node's power in each slice of an hour, with every watt counted once."""

from itertools import pairwise

from collector.jobs.energy.meters import Meter, Meters
from collector.jobs.energy.slices import Slices, continues_in_next_hour, rates
from spool.records.usage import EnergySeries, Usage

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
        #: The meters that decide which time belongs to this summary. The others are extended to match them.
        leading = meters.node or meters.packages or list(meters.cards.values())
        node = self._sum_of(meters.node, is_extended=False)
        packages = self._sum_of(meters.packages, is_extended=meters.packages is not leading)
        memory = self._sum_of(meters.memory, is_extended=True)
        are_cards_extended = bool(meters.node or meters.packages)
        self.cards = {index: self._sum_of([meter], are_cards_extended) for index, meter in meters.cards.items()}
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
