"""Checking whether a partition has the nodes that a job requests, assuming that they are all up and idle."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from slurm import hostlist
from slurm.gres import Gres
from slurm.queue import JobRequest, NodeType, Partition

NodeTypes = frozenset[NodeType]

_CONSTRAINT_TOKEN = re.compile(r"[&|,()\[\]]|\*[0-9]{1,9}|[^&|,()\[\]*]+")
_MAX_ALTERNATIVES = 256


class _Minimum(NamedTuple):
    """The smallest number of nodes that must be of these types, as in the constraint `intel*2`."""

    types: NodeTypes
    node_count: int


class _Alternative(NamedTuple):
    """One way to satisfy a `--constraint` expression."""

    usable_types: NodeTypes
    minimums: tuple[_Minimum, ...] = ()


def _alternatives(tokens: Iterator[str], types: NodeTypes, in_brackets: bool = False) -> list[_Alternative]:
    """Return the ways to satisfy a constraint, reading its tokens up to the next closing bracket.

    Slurm applies `&` and `|` from left to right. In square brackets, `|` means that all nodes have the same feature.
    """
    result = [_Alternative(types)]
    for operator, term in _terms(tokens, types):
        if operator == "|" and in_brackets:
            result += term
        else:
            join = NodeTypes.union if operator == "|" else NodeTypes.intersection
            result = [
                _Alternative(join(left.usable_types, right.usable_types), left.minimums + right.minimums)
                for left, right in itertools.product(result, term)
            ]
        del result[_MAX_ALTERNATIVES:]
    return result


def _terms(tokens: Iterator[str], types: NodeTypes) -> list[tuple[str, list[_Alternative]]]:
    """Return each term up to the next closing bracket: the operator before it, and the ways to satisfy it."""
    terms: list[tuple[str, list[_Alternative]]] = []
    operator = "&"
    for token in itertools.takewhile(lambda token: token not in ")]", tokens):
        if token in "&|,":
            operator = token
        elif token in "([":
            terms.append((operator, _alternatives(tokens, types, in_brackets=token == "[")))
        elif not token.startswith("*"):
            feature = token.lstrip("!")
            having = frozenset(node_type for node_type in types if feature in node_type.features)
            matching = types - having if token.startswith("!") else having
            terms.append((operator, [_Alternative(matching)]))
        elif terms:  # `*2` turns the term before it into a minimum number of nodes
            operator, term = terms.pop()
            node_count = int(token[1:])
            counted = [_Alternative(types, (*way.minimums, _Minimum(way.usable_types, node_count))) for way in term]
            terms.append((operator, counted))
    return terms


def _gres_count(node_type: NodeType, wanted: Gres) -> int:
    """Return how many units of this GRES one node has. A request without a type matches every type."""
    return sum(gres.amount for gres in node_type.gres if gres.name == wanted.name and wanted.type in ("", gres.type))


def _host_names(text: str) -> set[str]:
    """Expand a host list. An invalid one counts as empty."""
    with suppress(ValueError):
        return set(hostlist.expand(text) if text else ())
    return set()


class _Candidates:
    """The nodes of a partition that a job may use, counted by type."""

    def __init__(self, partition: Partition, request: JobRequest) -> None:
        self._request = request
        required = _host_names(request.node_list)
        excluded = _host_names(request.excluded_nodes)
        nodes = {node_type: names - excluded if excluded else names for node_type, names in partition.nodes.items()}
        if 0 < request.max_nodes < len(required):  # Slurm then chooses among the listed nodes
            nodes = {node_type: names & required for node_type, names in nodes.items()}
            required = set()
        self.counts = Counter({node_type: len(names) for node_type, names in nodes.items() if names})
        self.has_required_nodes = sum(len(names & required) for names in nodes.values()) >= len(required)
        self._required_types = {node_type for node_type, names in nodes.items() if names & required}
        available = self.counts.total()
        partition_limit = available if partition.max_nodes is None else partition.max_nodes
        self.max_nodes = min(request.max_nodes or available, partition_limit)

    def node_count(self, types: NodeTypes) -> int:
        return sum(self.counts[node_type] for node_type in types)

    def usable_cpus(self, node_type: NodeType) -> int:
        """Return how many CPUs of one node the job can use, given the memory that it requests for each CPU."""
        if self._request.memory_per_cpu_kb:
            return min(node_type.cpus, node_type.memory_kb // self._request.memory_per_cpu_kb)
        return node_type.cpus

    def have_enough_cpus(self, types: NodeTypes) -> bool:
        """Return whether the nodes of these types give the job its required nodes, its node count and its CPUs."""
        if not self._required_types <= types or self.node_count(types) < self._request.min_nodes:
            return False
        return self._best_total({node_type: self.usable_cpus(node_type) for node_type in types}) >= self._request.cpus

    def have_enough_cpus_and_gres(self, types: NodeTypes) -> bool:
        return self.have_enough_cpus(types) and all(
            self._best_total({node_type: _gres_count(node_type, gres) for node_type in types}) >= gres.amount
            for gres in self._request.gres_per_job
        )

    def satisfy(self, alternative: _Alternative) -> bool:
        usable = alternative.usable_types
        return self.have_enough_cpus_and_gres(usable) and all(
            self.node_count(minimum.types & usable) >= minimum.node_count for minimum in alternative.minimums
        )

    def _best_total(self, amount_per_node: dict[NodeType, int]) -> int:
        """Return the total amount of a resource on the `max_nodes` nodes that have the most of it."""
        total = 0
        nodes_left = self.max_nodes
        for node_type in sorted(amount_per_node, key=amount_per_node.__getitem__, reverse=True):
            used_nodes = min(self.counts[node_type], nodes_left)
            total += used_nodes * amount_per_node[node_type]
            nodes_left -= used_nodes
        return total


def why_job_does_not_fit(partition: Partition, request: JobRequest) -> str | None:
    """Return what the partition lacks, as words that follow its name in a sentence. Return None if the job fits."""
    candidates = _Candidates(partition, request)
    if request.min_nodes > candidates.max_nodes or not candidates.has_required_nodes:
        return "does not have the nodes in --nodelist" if request.node_list else "has too few nodes for the job"

    large_enough = frozenset(
        node_type
        for node_type in candidates.counts
        if candidates.usable_cpus(node_type) >= request.cpus_per_node
        and node_type.memory_kb >= request.memory_per_node_kb
    )
    if not candidates.have_enough_cpus(large_enough):
        return "has too few CPUs or too little memory for the job"

    # Each node of the job must have at least one unit of a GRES that is requested for the whole job.
    gres_per_node = [*request.gres_per_node, *(gres._replace(amount=1) for gres in request.gres_per_job)]
    with_gres = frozenset(
        node_type
        for node_type in large_enough
        if all(_gres_count(node_type, gres) >= gres.amount for gres in gres_per_node)
    )
    if not candidates.have_enough_cpus_and_gres(with_gres):
        names = ", ".join(sorted({gres.name for gres in gres_per_node}))
        return f"does not have the requested GRES ({names})"

    with suppress(RecursionError):  # a user can nest brackets to any depth
        tokens = iter(_CONSTRAINT_TOKEN.findall(request.constraint))
        if any(map(candidates.satisfy, _alternatives(tokens, with_gres))):
            return None
    return "does not have the features in --constraint"
