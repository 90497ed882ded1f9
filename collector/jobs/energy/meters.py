"""Choosing the meters of a node whose energy can be added up. Most of a node's meters overlap."""

import functools
import re
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from collector.summaries.energy import CARDS
from spool.records.usage import EnergySeries

#: All series of one meter in an hour.
Meter = list[EnergySeries]

_NODE, _SUPPLY, _PACKAGE, _MEMORY = "node", "supply", "package", "memory"
#: What a meter measures, by a pattern for `source|name|component`. RAPL's `core` and `uncore` are parts of a package,
#: and what its `psys` includes depends on the board, so those are not used.
_PATTERNS = (
    (_PACKAGE, r"rapl\|energy\|package-.*"),
    (_PACKAGE, r"hwmon\|Esocket\d+\|amd_energy.*"),
    (_MEMORY, r"rapl\|energy\|dram:.*"),
    (_NODE, r"ipmi\|(avg|node|sys|system|total)[ _]?(power|pwr)\|.*"),
    (_NODE, r"ipmi\|(power|pwr|pw)[ _](consumption|meter)\|.*"),
    (_NODE, r"hwmon\|.*\|power_meter.*"),
    (_NODE, r"redfish\|(Power|Energy)/Chassis( 0)?\|.*"),
    (_NODE, r"pm_counters\|energy\|"),
    (_SUPPLY, r"ipmi\|(psu?|power supply)[ _]?\d*[ _](pin|input|input[ _]power|power[ _]in)( \w+h)?\|.*"),
    (_SUPPLY, r"ipmi\|power supply( \d+)?( \w+h)?\|.*"),
)


class Meters(NamedTuple):
    #: These add up to the whole node: one meter, or one for each power supply.
    node: list[Meter]
    packages: list[Meter]
    memory: list[Meter]
    #: By the GPU's index.
    cards: dict[int, Meter]


@functools.lru_cache(maxsize=1024)
def _kind_of(source: str, name: str, component: str) -> str | None:
    text = f"{source}|{name}|{component}"
    return next((kind for kind, pattern in _PATTERNS if re.fullmatch(pattern, text, re.IGNORECASE)), None)


def choose_meters(all_series: Iterable[EnergySeries], node_meter_names: tuple[str, ...]) -> Meters:
    """Return the meters that are known to measure the node, its processors, its memory and its GPUs."""
    meters: dict[tuple[str, str, str], Meter] = defaultdict(list)
    for series in all_series:
        meters[series.source, series.name, series.component or ""].append(series)
    by_kind: dict[str | None, list[Meter]] = defaultdict(list)
    configured, cards = [], {}
    for (source, name, component), meter in meters.items():
        if source == CARDS and re.fullmatch("[0-9]{1,4}", component):
            cards[int(component)] = meter
        elif name in node_meter_names:
            configured.append(meter)
        else:
            by_kind[_kind_of(source, name, component)].append(meter)
    # Each total measures the same node. The one with the most energy has the fewest gaps and leaves out the least.
    totals = sorted(filter(_joules, by_kind[_NODE]), key=_joules)
    node = configured or totals[-1:] or by_kind[_SUPPLY]
    packages = [meter for meter in by_kind[_PACKAGE] if meter[0].source == "rapl"] or by_kind[_PACKAGE]
    return Meters(node, packages, by_kind[_MEMORY], cards)


def _joules(meter: Meter) -> float:
    return sum(sum(series.joules) for series in meter)
