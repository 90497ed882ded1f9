"""Host lists such as `c[1-3,5]-[2-4].fox`."""

import re
from collections.abc import Iterable

_RANGE = re.compile(r"(?:[^,\[]|\[[^\[\]]*\])++")
_GROUP = re.compile(r"\[([^\[\]]*)\]")
_NUMBER = re.compile("[0-9]+")
MOST_NAMES = 1_000_000
#: More nodes than a job or a Slurm cluster has. Readers do work for each name, so a record gets this lower limit.
MOST_RECORDED_NAMES = 65_536
_LONGEST_NAME = 253


def ranges(text: str) -> list[str]:
    """The list's parts, unexpanded."""
    return _RANGE.findall(text)


def size(text: str) -> int:
    """How many names the list spells, without making them. A part counts as at most 2**63. Raises ValueError."""
    total = 0
    for part in ranges(text):
        product = 1
        for group in _GROUP.findall(part):
            bounds = (item.split("-", 1) for item in group.split(","))
            count = sum(abs(int(ends[-1]) - int(ends[0])) + 1 for ends in bounds)
            product = min(product * count, 2**63)
        total += product
    return total


def expand(text: str, limit: int = MOST_NAMES) -> list[str]:
    """The list's names, sorted and each once. Raises ValueError."""
    if not re.fullmatch(r"(?:[\w.,-]|\[[0-9,-]+\])*+", text):
        raise ValueError(f"{text[:60]!r} is no host list")
    if size(text) > limit:
        raise ValueError(f"{text[:60]!r} has more than {limit} names (limits.host_names)")
    # One part at a time: for a whole list of names with several numbers, ClusterShell takes quadratic time.
    parts = [_expand_part(part) for part in ranges(text)]
    if len(parts) == 1:
        return parts[0]
    return sorted({name for names in parts for name in names}, key=_name_order)


def _expand_part(part: str) -> list[str]:
    from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet, NodeSetParseError

    if "[" not in part:
        return [part]
    if len(_GROUP.sub(lambda group: max(_NUMBER.findall(group[1]), key=len), part)) > _LONGEST_NAME:
        raise ValueError(f"{part[:60]!r} has names of more than {_LONGEST_NAME} characters")
    # ClusterShell would read `c1[8-12]` as c18 to c112, so digits are parted from brackets while it reads.
    parted = re.sub(r"(?<=[\d\]])(?=\[)|(?<=\])(?=\d)", "=", part)
    try:
        names = list(NodeSet(parted, resolver=RESOLVER_NOGROUP))
    except (NodeSetParseError, AssertionError) as error:
        raise ValueError(f"{part[:60]!r} is no host list: {error}") from None
    return names if parted == part else list(dict.fromkeys(name.replace("=", "") for name in names))


def _name_order(name: str) -> tuple[str, list[tuple[int, str]]]:
    """Sort by the text around the numbers, and then by the numbers."""
    return _NUMBER.sub("%", name), [(len(number), number) for number in _NUMBER.findall(name)]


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
