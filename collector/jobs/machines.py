"""The kinds of machine that an attempt ran on."""

from collections.abc import Iterable

from msgspec import Struct

from collector.archive.reader import RecordReader
from collector.jobs.efficiency import EfficiencyCalculator
from spool.query import Query
from spool.records.sonar import SysinfoAttributes
from spool.records.times import DAY


class Machines(Struct, array_like=True):
    cpu_models: list[str] = []
    gpu_models: list[str] = []
    kernels: list[str] = []


def machines_of(reader: RecordReader, calculator: EfficiencyCalculator) -> Machines:
    span, nodes = calculator.span, frozenset(calculator.hosts or calculator.timelines)
    if span.start is None or not nodes:
        return Machines()
    query = Query(
        clusters=reader.config.all_cluster_names(calculator.run.cluster),
        nodes=nodes,
        start=max(span.start - DAY, 0),  # each node describes itself at least daily
        end=min(span.end, span.start + DAY) + 1,
        skip_other_nodes_directories=True,
    )
    latest = {info.node: info for info in reader.records(query, SysinfoAttributes)}.values()
    return Machines(
        cpu_models=_distinct(info.cpu_model for info in latest),
        gpu_models=_distinct(card.model for info in latest for card in info.cards),
        kernels=_distinct(info.os_release for info in latest),
    )


def _distinct(texts: Iterable[str]) -> list[str]:
    return sorted(set(filter(None, texts)))
