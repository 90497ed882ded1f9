"""Expanding and folding Slurm host lists, such as `c[1-3,5]-[2-4].fox`."""

import re
from collections.abc import Iterable

_RANGE = re.compile(r"(?:[^,\[]|\[[^\[\]]*\])++")
_GROUP = re.compile(r"\[([^\[\]]*)\]")
_NUMBER = re.compile("[0-9]+")
_SPAN = "[0-9]+(?:-[0-9]+)?"
_HOST_LIST = re.compile(rf"(?:[\w.,-]|\[{_SPAN}(?:,{_SPAN})*\])*+")
MAX_NAMES = 1_000_000
#: A stricter maximum for a host list in a record, because readers do work for each name. No Slurm cluster has more
#: nodes.
MAX_RECORDED_NAMES = 65_536
_MAX_NAME_LENGTH = 253


def ranges(text: str) -> list[str]:
    """Split a host list at the commas outside brackets, without expanding the parts."""
    return _RANGE.findall(text)


def size(text: str) -> int:
    """Count the names in a host list without expanding it. One part counts as at most 2**63. Raises ValueError."""
    total = 0
    for part in ranges(text):
        product = 1
        for group in _GROUP.findall(part):
            bounds = (item.split("-", 1) for item in group.split(","))
            count = sum(abs(int(ends[-1]) - int(ends[0])) + 1 for ends in bounds)
            product = min(product * count, 2**63)
        total += product
    return total


def expand(text: str, limit: int = MAX_NAMES) -> list[str]:
    """Return the names in a host list, sorted and without duplicates. Raises ValueError."""
    if not _HOST_LIST.fullmatch(text):
        raise ValueError(f"Invalid host list {text[:60]!r}. Use a list such as c[1-3],gpu1")
    if size(text) > limit:
        raise ValueError(f"Host list {text[:60]!r} has more than {limit} names (limits.host_names)")
    # Expand each part alone. ClusterShell takes quadratic time for a whole list of names with several numbers.
    parts = [_expand_part(part) for part in ranges(text)]
    if len(parts) == 1:
        return parts[0]
    return sorted({name for names in parts for name in names}, key=name_order)


def _expand_part(part: str) -> list[str]:
    from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet, NodeSetParseError

    if "[" not in part:
        return [part]
    longest_name = _GROUP.sub(lambda group: max(_NUMBER.findall(group[1]), key=len), part)
    if len(longest_name) > _MAX_NAME_LENGTH:
        raise ValueError(f"Host list {part[:60]!r} has names of more than {_MAX_NAME_LENGTH} characters")
    # ClusterShell would read `c1[8-12]` as c18 to c112, so put a temporary `=` between digits and brackets.
    separated = re.sub(r"(?<=[\d\]])(?=\[)|(?<=\])(?=\d)", "=", part)
    try:
        names = list(NodeSet(separated, resolver=RESOLVER_NOGROUP))
    except (NodeSetParseError, AssertionError) as error:
        raise ValueError(f"Invalid host list {part[:60]!r}: {error}") from None
    return names if separated == part else list(dict.fromkeys(name.replace("=", "") for name in names))


def name_order(name: str) -> tuple[str, list[tuple[int, str]]]:
    """Return a key that sorts names by the text around their numbers, and then by the numbers."""
    return _NUMBER.sub("%", name), [(len(number), number) for number in _NUMBER.findall(name)]


def fold(names: Iterable[str]) -> list[str]:
    """Compress names into ranges such as `c[1-3]`.

    Only the last number is folded, because every Slurm version can read that form.
    """
    from ClusterShell.RangeSet import RangeSet

    numbers: dict[tuple[str, str], list[str]] = {}
    folded = set()
    for name in names:
        if match := re.fullmatch(r"(.*?)([0-9]{1,9})([^0-9]*)", name):
            numbers.setdefault((match[1], match[3]), []).append(match[2])
        else:
            folded.add(name)
    for (start, end), found in numbers.items():
        span = RangeSet.fromlist(found)
        folded.add(f"{start}[{span}]{end}" if len(span) > 1 else f"{start}{span}{end}")
    return sorted(folded)
