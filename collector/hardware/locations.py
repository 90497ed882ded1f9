"""Parsing Cray's location names: cnames on XC systems, and xnames on EX systems."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping

from spool.records.names import NODE

_N = "[0-9]{1,6}"
#: Cray's names for positions: a cname is like `c0-0c1s2n3`, and an xname like `x1000c0s1b0n0`.
_CNAME = re.compile(
    rf"c(?P<column>{_N})-(?P<row>{_N})(?:c(?P<chassis>{_N})(?:s(?P<slot>{_N})(?:n(?P<node>{_N})|"
    rf"(?:a(?P<aries>{_N})|g(?P<gemini>{_N}))(?:l(?P<link>{_N})|n(?P<nic>{_N}))?)?)?)?"
)
_XNAME = re.compile(
    rf"x(?P<cabinet>[0-9]{{1,4}})(?:c(?P<chassis>[0-7])(?:(?:s(?P<slot>{_N})|r(?P<switch>{_N}))?"
    rf"(?:b(?P<controller>{_N})(?:n(?P<node>{_N}))?)?)(?P<rest>(?:[a-z]{_N})*))?"
)


def location_levels(name: str) -> dict[str, int]:
    """Return the numbers in a cname or an xname by level, such as `chassis` and `slot`. Other names give {}.

    The parts of an xname below its node or controller are ignored.
    """
    match = _CNAME.fullmatch(name) or _XNAME.fullmatch(name)
    if match is None:
        return {}
    return {level: int(digits) for level, digits in match.groupdict().items() if digits and level != "rest"}


def node_at(name: str, nodes: Mapping[str, str]) -> str:
    """Return the node that a location belongs to, or "" if there is none. `nodes` maps locations to host names."""
    levels = location_levels(name)
    if "nic" in levels and "aries" in levels:  # an Aries NIC serves the node with the same number
        name = f"{name.partition('a')[0]}n{levels['nic']}"
    elif "node" not in levels:
        return nodes.get(name, "")
    elif match := _XNAME.fullmatch(name):
        name = name[: match.start("rest")]
    return nodes.get(name, name)


def node_map(lines: Iterable[str]) -> dict[str, str]:
    """Return node names by location, from lines with both, in any order and with any separator.

    A hosts file has this form.
    """
    rows = []
    locations_by_name = defaultdict(set)
    for line in lines:
        words = re.findall(r"[\w.:-]+", line.partition("#")[0])
        words = [word for word in words if word[0].isalpha() and NODE.fullmatch(word)]
        locations = [word for word in words if location_levels(word)]
        names = [word for word in words if not location_levels(word)]
        if locations and names:
            rows.append((locations, names))
            for name in names:
                locations_by_name[name].add(locations[0])
    nodes: dict[str, str] = {}
    for locations, names in rows:
        # A word that appears with several locations is probably a role or a state, such as "compute".
        unique_names = [name for name in names if len(locations_by_name[name]) == 1]
        nodes |= dict.fromkeys(locations, (unique_names or names)[0])
    return nodes
