"""Host lists such as `c[1-3,5]-[2-4].fox`."""

import re
from collections.abc import Iterable

_RANGE = re.compile(r"(?:[^,\[]|\[[^\[\]]*\])+")
_GROUP = re.compile(r"\[([^\[\]]*)\]")
MOST_NAMES = 1_000_000


def ranges(text: str) -> list[str]:
    """The list's parts, unexpanded."""
    return _RANGE.findall(text)


def size(text: str) -> int:
    """How many names the list spells, without making them. Raises ValueError."""
    total = 0
    for part in ranges(text):
        product = 1
        for group in _GROUP.findall(part):
            bounds = (item.split("-", 1) for item in group.split(","))
            product *= sum(abs(int(ends[-1]) - int(ends[0])) + 1 for ends in bounds)
        total += product
    return total


def expand(text: str, limit: int = MOST_NAMES) -> list[str]:
    """Raises ValueError."""
    from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet, NodeSetParseError

    if not re.fullmatch(r"(?:[\w.,-]|\[[0-9,-]+\])*+", text):
        raise ValueError(f"{text[:60]!r} is no host list")
    if size(text) > limit:
        raise ValueError(f"{text[:60]!r} has more than {limit} names (limits.host_names)")
    # ClusterShell would read `c1[8-12]` as c18 to c112, so digits are parted from brackets while it reads.
    parted = re.sub(r"(?<=[\d\]])(?=\[)|(?<=\])(?=\d)", "=", text)
    try:
        names = list(NodeSet(parted, resolver=RESOLVER_NOGROUP))
    except (NodeSetParseError, AssertionError) as error:
        raise ValueError(f"{text[:60]!r} is no host list: {error}") from None
    return names if parted == text else list(dict.fromkeys(name.replace("=", "") for name in names))


def fold(names: Iterable[str]) -> list[str]:
    """The shortest ranges for the names. Only the last number is folded, which every Slurm can read."""
    from ClusterShell.RangeSet import RangeSet

    numbers: dict[tuple[str, str], list[str]] = {}
    plain = set()
    for name in names:
        if match := re.fullmatch(r"(.*?)([0-9]{1,9})([^0-9]*)", name):
            numbers.setdefault((match[1], match[3]), []).append(match[2])
        else:
            plain.add(name)
    for (start, end), found in numbers.items():
        span = RangeSet.fromlist(found)
        plain.add(f"{start}[{span}]{end}" if len(span) > 1 else f"{start}{span}{end}")
    return sorted(plain)
