"""The summaries of records that are still in the spool. They are made again in each pass, and never archived."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Iterator

from collector.archive.reader import Archive
from collector.summaries.reader import Summaries, all_nodes
from spool.query import Query
from spool.records.decode import decode
from spool.records.record import make_record
from spool.records.usage import Usage

#: By cluster, hour and node: a `usage` record for each of the cluster's names under which the node has records.
LiveSummaries = dict[str, dict[int, dict[str, list[bytes]]]]


def summarise_spool(archive: Archive, on_summary: Callable[[Usage], None]) -> LiveSummaries:
    """Return the summaries that records in the spool add or change. Each is also passed to `on_summary`."""
    live: LiveSummaries = defaultdict(dict)
    with Summaries(archive, Query()) as summaries:
        changed: dict[tuple[int, str], set[str]] = defaultdict(set)
        for hour, name in summaries.unsealed_hours():
            nodes = summaries.under_name(name, hour).unsealed_nodes()
            for later in (0, 1):  # the next hour's summary looks back to this one
                changed[hour + later, archive.config.full_cluster_name(name)] |= nodes
        for (hour, cluster), nodes in sorted(changed.items()):
            for usage in summaries.of_hour(cluster, hour, nodes.__contains__) if nodes else ():
                live[cluster].setdefault(hour, {}).setdefault(usage.node, []).append(make_record(usage).line)
                on_summary(usage)
    return dict(live)


class SealedAndLive:
    """Reads sealed summaries, and live ones in place of the spool."""

    def __init__(self, archive: Archive, live: LiveSummaries) -> None:
        self._archive = archive
        self._live = live
        self._sealed = Summaries(archive, Query(), with_spool=False)

    def hours(self, cluster: str, first: int, last: int) -> list[int]:
        """Return the hours from `first` to `last` that may have summaries."""
        names = self._archive.config.all_cluster_names(cluster)
        sealed = (hour for name in names for hour in self._archive.sealed_hours(name, first, last))
        return sorted({*sealed, *(hour for hour in self._live.get(cluster, ()) if first <= hour <= last)})

    def of_hour(self, cluster: str, hour: int, wants_node: Callable[[str], bool] = all_nodes) -> Iterator[Usage]:
        live = self._live.get(cluster, {}).get(hour, {})
        sealed = self._sealed.of_hour(cluster, hour, lambda node: node not in live and wants_node(node))
        decoded = (decode(line, Usage) for node, lines in live.items() if wants_node(node) for line in lines)
        return heapq.merge(sealed, decoded, key=lambda usage: usage.node)
