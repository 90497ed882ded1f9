"""Whether a partition has the nodes that a job needs, were they all up and free. Pure."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

from slurm import hostlist
from slurm.queue import Gres, Hardware, Needs, Partition

Kinds = frozenset[Hardware]
#: One way to meet a constraint: the kinds of node that may be used, and how many there must be of some.
Way = tuple[Kinds, tuple[tuple[Kinds, int], ...]]

_TOKEN = re.compile(r"[&|,()\[\]]|\*[0-9]{1,9}|[^&|,()\[\]*]+")
_MOST_WAYS = 256


def ways(tokens: Iterator[str], kinds: Kinds, bracketed: bool = False) -> list[Way]:
    """Slurm reads `&` and `|` from left to right. In brackets, `|` means that all nodes have the same one."""
    found: list[Way] = [(kinds, ())]
    terms: list[tuple[str, list[Way]]] = []
    operator = "&"
    for token in itertools.takewhile(lambda token: token not in ")]", tokens):
        if token in "&|,":
            operator = token
        elif token in "([":
            terms.append((operator, ways(tokens, kinds, token == "[")))
        elif token[0] != "*":
            having = frozenset(kind for kind in kinds if (token.lstrip("!") in kind.features) != (token[0] == "!"))
            terms.append((operator, [(having, ())]))
        elif terms:
            operator, term = terms.pop()
            terms.append((operator, [(kinds, (*counts, (some, int(token[1:])))) for some, counts in term]))
    for operator, term in terms:
        if operator == "|" and bracketed:
            found += term
        else:
            join = Kinds.union if operator == "|" else Kinds.intersection
            found = [(join(a, b), more + counts) for (a, more), (b, counts) in itertools.product(found, term)]
        del found[_MOST_WAYS:]
    return found


def _has(gres: Gres, name: str, kind: str) -> int:
    return sum(count for own, model, count in gres if own == name and kind in ("", model))


def _names(text: str) -> set[str]:
    with suppress(ValueError):
        return set(hostlist.expand(text) if text else ())
    return set()


def misfit(partition: Partition, needs: Needs) -> str | None:
    """What the partition lacks, in words that follow its name."""
    listed, excluded = _names(needs.listed), _names(needs.excluded)
    nodes = {kind: names - excluded if excluded else names for kind, names in partition.nodes.items()}
    if 0 < needs.most_nodes < len(listed):  # a list to choose from
        nodes, listed = {kind: names & listed for kind, names in nodes.items()}, set()
    counts = Counter({kind: len(names) for kind, names in nodes.items() if names})
    required = {kind for kind, names in nodes.items() if names & listed}
    limit = partition.settings.get("MaxNodes", "")
    most = min(
        needs.most_nodes or counts.total(), int(limit) if limit.isdecimal() and len(limit) < 10 else counts.total()
    )
    if needs.nodes > most or sum(len(names & listed) for names in nodes.values()) < len(listed):
        return "lacks the nodes that it names" if needs.listed else "has too few nodes for it"

    def cpus(kind: Hardware) -> int:
        return min(kind.cpus, kind.memory_kb // needs.cpu_memory_kb) if needs.cpu_memory_kb else kind.cpus

    def total(kinds: Kinds, amounts: dict[Hardware, int]) -> int:
        each = (itertools.repeat(amounts[kind], counts[kind]) for kind in sorted(kinds, key=lambda k: -amounts[k]))
        return sum(itertools.islice(itertools.chain.from_iterable(each), most))

    def enough(kinds: Kinds) -> bool:
        return required <= kinds and sum(counts[kind] for kind in kinds) >= needs.nodes

    def is_large(kinds: Kinds) -> bool:
        return enough(kinds) and total(kinds, {kind: cpus(kind) for kind in kinds}) >= needs.cpus

    def has_gres(kinds: Kinds) -> bool:
        wanted = ((count, {k: _has(k.gres, name, model) for k in kinds}) for name, model, count in needs.job_gres)
        return is_large(kinds) and all(total(kinds, amounts) >= count for count, amounts in wanted)

    large = frozenset(k for k in counts if cpus(k) >= needs.node_cpus and k.memory_kb >= needs.node_memory_kb)
    if not is_large(large):
        return "has too few CPUs or too little memory for it"
    # What is asked for the whole job must also be on each of its nodes.
    each = [*needs.node_gres, *((name, model, 1) for name, model, _ in needs.job_gres)]
    equipped = frozenset(k for k in large if all(_has(k.gres, name, model) >= count for name, model, count in each))
    if not has_gres(equipped):
        return f"lacks its {', '.join(sorted({name for name, _, _ in each}))}"
    with suppress(RecursionError):
        for kinds, some in ways(iter(_TOKEN.findall(needs.features)), equipped):
            if has_gres(kinds) and all(sum(counts[kind] for kind in part & kinds) >= count for part, count in some):
                return None
    return "lacks its features"
