"""Cray's names for places: cnames on XC and xnames on EX."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping

from spool.records.names import NODE

_N = "[0-9]{1,6}"
_CNAME = re.compile(
    rf"c(?P<column>{_N})-(?P<row>{_N})(?:c(?P<chassis>{_N})(?:s(?P<slot>{_N})(?:n(?P<node>{_N})|"
    rf"(?:a(?P<aries>{_N})|g(?P<gemini>{_N}))(?:l(?P<link>{_N})|n(?P<nic>{_N}))?)?)?)?"
)
_XNAME = re.compile(
    rf"x(?P<cabinet>[0-9]{{1,4}})(?:c(?P<chassis>[0-7])(?:(?:s(?P<slot>{_N})|r(?P<switch>{_N}))?"
    rf"(?:b(?P<controller>{_N})(?:n(?P<node>{_N}))?)?)(?P<rest>(?:[a-z]{_N})*))?"
)


def levels(name: str) -> dict[str, int]:
    """Empty for any other name. The parts of an xname below its node or controller are left out."""
    match = _CNAME.fullmatch(name) or _XNAME.fullmatch(name)
    return {level: int(n) for level, n in match.groupdict().items() if n and level != "rest"} if match else {}


def node_at(name: str, nodes: Mapping[str, str]) -> str:
    """The node that a place is or belongs to, by the site's name for it if there is one. Else the empty string."""
    found = levels(name)
    if "nic" in found and "aries" in found:  # each serves the node of its own number
        name = f"{name.partition('a')[0]}n{found['nic']}"
    elif "node" not in found:
        return nodes.get(name, "")
    elif match := _XNAME.fullmatch(name):
        name = name[: match.start("rest")]
    return nodes.get(name, name)


def node_map(lines: Iterable[str]) -> dict[str, str]:
    """From lines with a place and its node's name, in any order and with any separator. A hosts file will do."""
    rows, places_of = [], defaultdict(set)
    for line in lines:
        words = [w for w in re.findall(r"[\w.:-]+", line.partition("#")[0]) if w[0].isalpha() and NODE.fullmatch(w)]
        places, names = [word for word in words if levels(word)], [word for word in words if not levels(word)]
        if places and names:
            rows.append((places, names))
            for name in names:
                places_of[name].add(places[0])
    found: dict[str, str] = {}
    for places, names in rows:  # a word that other places have too is a role or a state
        found |= dict.fromkeys(places, min(names, key=lambda name: len(places_of[name]) > 1))
    return found
