"""The one rule for comparing host names.

Two names are the same host if they are equal, or if one is the other with a domain added. So `c1` matches `c1.a` and
`c1.b`, but those two do not match each other.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator


def _shorter_forms(name: str) -> Iterator[str]:
    """Yield the name without more and more of its domain: `c1.a` and `c1` for `c1.a.example`."""
    while "." in name:
        name = name.rpartition(".")[0]
        yield name


def same_host(first: str, second: str) -> bool:
    return first == second or first.startswith(f"{second}.") or second.startswith(f"{first}.")


class HostSet:
    """Host names that can be searched by the rule. A search does not get slower with more names."""

    def __init__(self, names: Iterable[str] = ()) -> None:
        self._names: set[str] = set()
        self._longer_names: dict[str, list[str]] = defaultdict(list)
        for name in names:
            self.add(name)

    def add(self, name: str) -> None:
        if name not in self._names:
            self._names.add(name)
            for form in _shorter_forms(name):
                self._longer_names[form].append(name)

    def matches(self, name: str) -> Iterator[str]:
        """Yield the names in the set that are the same host: the name itself, then longer ones, then shorter ones."""
        if name in self._names:
            yield name
        yield from self._longer_names.get(name, ())
        yield from (form for form in _shorter_forms(name) if form in self._names)

    def find(self, name: str) -> str | None:
        """Return the first of `matches`."""
        return name if name in self._names else next(self.matches(name), None)

    def __contains__(self, name: str) -> bool:
        return self.find(name) is not None


def canonical_names(names: Iterable[str]) -> dict[str, str]:
    """Map each name to the shortest name of its host among these names.

    A name that matches different hosts, like `c1` beside `c1.a` and `c1.b`, stands only for itself.
    """
    distinct = set(names)
    hosts = HostSet(distinct)

    def is_unambiguous(name: str) -> bool:
        longest = max(hosts.matches(name), key=len)
        return all(same_host(match, longest) for match in hosts.matches(name))

    unambiguous = set(filter(is_unambiguous, distinct))
    return {name: min([name, *unambiguous.intersection(_shorter_forms(name))], key=len) for name in distinct}
