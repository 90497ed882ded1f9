"""The current `usage` record of each node in one hour: the stored one, or a new one if that is missing or outdated."""

import itertools
from collections import deque
from collections.abc import Iterable, Iterator

from collector.archive.reader import Archive
from collector.summaries.copies import united
from collector.summaries.energy import last_of_each_source, may_have_energy
from collector.summaries.revisions import (
    BASELINE_KINDS,
    INPUT_KINDS,
    METER_KINDS,
    InputCounts,
    Stored,
    current_of,
    first_revision,
    next_revision,
    outdated_parts,
)
from collector.summaries.summariser import Summariser
from spool.reader import HourRecords, StoredRecord
from spool.records.base import A
from spool.records.cgroup import Cgroups
from spool.records.gpu import Gpus
from spool.records.heartbeat import Heartbeat
from spool.records.kinds import KIND_OF_MODEL
from spool.records.metrics import Metrics
from spool.records.sensor import Sensor
from spool.records.sonar import SampleAttributes
from spool.records.usage import Usage, is_consistent

#: A process that one scan missed is recognised with the help of the sample before.
_BASELINE_RECORDS = 3


def current_in(archive: Archive, cluster: str, node: str, lines: Iterable[bytes]) -> Usage | None:
    """Return the one that counts among a node's `usage` records of one hour."""
    decoded = ((archive.decode(StoredRecord(cluster, "usage", node, line), Usage), line) for line in lines)
    return current_of(Stored(usage, line) for usage, line in decoded if usage and is_consistent(usage))


class HourSummaries:
    """The summaries of one cluster and hour. `earlier` has the records of the hour before."""

    def __init__(self, archive: Archive, records: HourRecords, earlier: HourRecords) -> None:
        self._archive = archive
        self._records = records
        self._earlier = earlier
        self._cluster, self._hour = records.sealed.cluster, records.sealed.hour

    @property
    def has_damage(self) -> bool:
        """Whether any of the records that were wanted so far could not be read."""
        return self._records.sealed.has_damage or self._earlier.sealed.has_damage

    def nodes(self) -> list[str]:
        """Return the nodes that have a summary, or records that may give one."""
        return sorted({node for kind in (*BASELINE_KINDS, "usage") for node in self._records.nodes(kind) if node})

    def unsealed_nodes(self) -> set[str]:
        """Return the nodes that have records in the spool."""
        return {node for kind in (*INPUT_KINDS, "usage") for node in self._records.unsealed_nodes(kind) if node}

    def stored(self, node: str) -> Usage | None:
        return current_in(self._archive, self._cluster, node, self._records.lines("usage", node))

    def current(self, node: str) -> Usage | None:
        stored = self.stored(node)
        return self.revised(node, stored) or stored

    def revised(self, node: str, stored: Usage | None, *, rebuild: bool = False) -> Usage | None:
        """Return a new summary, or None if the stored one is up to date. `rebuild` looks at the records in any case."""
        counts = InputCounts(_counts(self._records, node, INPUT_KINDS), _counts(self._earlier, node, BASELINE_KINDS))
        parts = outdated_parts(stored, counts, rebuild) if stored else []
        if stored and not parts:
            return None
        new = self._summarise(node)
        if self.has_damage:
            counts = InputCounts(
                _readable(self._records, node, counts.inputs), _readable(self._earlier, node, counts.earlier)
            )
        if stored:
            return next_revision(stored, new, counts, parts)
        return first_revision(new, counts) if new.sample_times or new.cgroup_times or new.energy else None

    def _summarise(self, node: str) -> Usage:
        summariser = Summariser(self._cluster, node, self._hour)
        summariser.add_heartbeats(self._read(Heartbeat, node))
        summariser.add_samples(united(self._read(SampleAttributes, node)), united(self._read(Gpus, node)))
        summariser.add_cgroups(united(self._read(Cgroups, node)))
        summariser.add_meters(self._read(Metrics, node))
        summariser.add_meters(self._read(Sensor, node))
        return summariser.summary()

    def _read(self, model: type[A], node: str) -> Iterator[A]:
        """Yield a node's records of this hour, after those of the hour before that serve as a baseline."""
        kind = KIND_OF_MODEL[model]
        lines, baseline = self._records.lines(kind, node), []
        if kind in METER_KINDS:
            lines = filter(may_have_energy, lines)
            baseline = last_of_each_source(filter(may_have_energy, self._earlier.lines(kind, node)), _BASELINE_RECORDS)
        elif kind in BASELINE_KINDS:
            baseline = list(deque(self._earlier.lines(kind, node), _BASELINE_RECORDS))
        for line in itertools.chain(baseline, lines):
            if (record := self._archive.decode(StoredRecord(self._cluster, kind, node, line), model)) is not None:
                yield record


def _counts(records: HourRecords, node: str, kinds: Iterable[str]) -> dict[str, int]:
    return {kind: count for kind in sorted(kinds) if (count := records.count(kind, node))}


def _readable(records: HourRecords, node: str, kinds: Iterable[str]) -> dict[str, int]:
    """Count only the records that are not damaged, so that the summary is outdated once the others are repaired."""
    return {kind: count for kind in kinds if (count := sum(1 for _ in records.lines(kind, node)))}
