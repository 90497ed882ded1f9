"""The current `usage` record of each node in one hour: the stored one, or a new one if that is missing or outdated."""

import itertools
from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import msgspec

from collector.archive.reader import Archive
from collector.summaries.energy import may_have_energy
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

#: Only a node that has records of these types in an hour gets a summary.
READING_KINDS = ("sample", "cgroup")
_LOAD_KINDS = (*READING_KINDS, "gpu")
_ENERGY_KINDS = ("metrics", "sensor")
#: The types that summaries are made from.
INPUT_KINDS = frozenset({*_LOAD_KINDS, *_ENERGY_KINDS, "heartbeat"})
#: The types whose last records are also needed for the next hour's summary.
BASELINE_KINDS = (*READING_KINDS, *_ENERGY_KINDS)
#: A process that one scan missed is recognised with the help of the sample before.
_BASELINE_SAMPLES = 3
#: Several samplers and sensors share these types, and each needs its last reading.
_BASELINE_METER_RECORDS = 8


class Stored(NamedTuple):
    usage: Usage
    line: bytes


def current_of(archive: Archive, cluster: str, node: str, lines: Iterable[bytes]) -> Stored | None:
    """Return the one that counts among a node's `usage` records of one hour."""
    found = []
    for line in lines:
        usage = archive.decode(StoredRecord(cluster, "usage", node, line), Usage)
        if usage and is_consistent(usage):
            found.append(Stored(usage, line))
    return max(found, key=lambda stored: (stored.usage.generation, stored.usage.revision, stored.line), default=None)


class HourSummaries:
    """The summaries of one cluster and hour. `earlier` has the records of the hour before."""

    def __init__(self, archive: Archive, records: HourRecords, earlier: HourRecords) -> None:
        self._archive = archive
        self._records = records
        self._earlier = earlier
        self._cluster, self._hour = records.sealed.cluster, records.sealed.hour

    def nodes(self) -> list[str]:
        """Return the nodes that have a summary, or readings for one."""
        return sorted({node for kind in (*READING_KINDS, "usage") for node in self._records.nodes(kind) if node})

    def stored(self, node: str) -> Usage | None:
        found = current_of(self._archive, self._cluster, node, self._records.lines("usage", node))
        return found.usage if found else None

    def current(self, node: str) -> Usage | None:
        stored = self.stored(node)
        return self.revised(node, stored) or stored

    def revised(self, node: str, stored: Usage | None, *, rebuild: bool = False) -> Usage | None:
        """Return a new summary, or None if the stored one is up to date. `rebuild` makes a new one in any case.

        What the stored summary has from records that are now pruned is kept.
        """
        inputs = {kind: count for kind in sorted(INPUT_KINDS) if (count := self._records.count(kind, node))}
        earlier_inputs = sum(self._earlier.count(kind, node) for kind in BASELINE_KINDS)
        if stored is None:
            usage = self._summarise(node) if inputs.keys() & READING_KINDS else None
        else:
            usage = self._revise(node, stored, inputs, rebuild or earlier_inputs > stored.earlier_inputs)
        if usage is None:
            return None
        usage.inputs, usage.earlier_inputs = inputs, earlier_inputs
        if stored:
            kinds = sorted(inputs.keys() | stored.inputs.keys())
            usage.inputs = {kind: max(inputs.get(kind, 0), stored.inputs.get(kind, 0)) for kind in kinds}
            usage.earlier_inputs = max(earlier_inputs, stored.earlier_inputs)
            usage.generation = stored.generation + rebuild
        # Two sites that summarise the same records must agree on which summary is the later one.
        usage.revision = max(sum(usage.inputs.values()) + usage.earlier_inputs, stored.revision + 1 if stored else 0)
        return usage

    def _revise(self, node: str, stored: Usage, inputs: dict[str, int], in_any_case: bool) -> Usage | None:
        def have_fallen(kinds: Iterable[str]) -> bool:
            return any(inputs.get(kind, 0) < stored.inputs.get(kind, 0) for kind in kinds)

        def have_risen(kinds: Iterable[str]) -> bool:
            return any(inputs.get(kind, 0) > stored.inputs.get(kind, 0) for kind in kinds)

        renews_load = not have_fallen(_LOAD_KINDS) and bool(inputs.keys() & READING_KINDS)
        renews_meters = not have_fallen(_ENERGY_KINDS)
        if not (
            (renews_load and (in_any_case or have_risen(INPUT_KINDS))) or (renews_meters and have_risen(_ENERGY_KINDS))
        ):
            return None
        new = self._summarise(node)
        of_load, of_meters = new if renews_load else stored, new if renews_meters else stored
        if of_load is of_meters:
            return new
        energy = [series for series in of_load.energy if series.source == "gpu"]
        energy += [series for series in of_meters.energy if series.source != "gpu"]
        return msgspec.structs.replace(of_load, energy=energy)

    def _summarise(self, node: str) -> Usage:
        summariser = Summariser(self._cluster, node, self._hour)
        summariser.add_heartbeats(self._read(Heartbeat, node, baseline=0))
        summariser.add_samples(
            self._read(SampleAttributes, node, _BASELINE_SAMPLES), self._read(Gpus, node, baseline=0)
        )
        summariser.add_cgroups(self._read(Cgroups, node, _BASELINE_SAMPLES))
        summariser.add_meters(self._read(Metrics, node, _BASELINE_METER_RECORDS))
        summariser.add_meters(self._read(Sensor, node, _BASELINE_METER_RECORDS))
        return summariser.summary()

    def _read(self, model: type[A], node: str, baseline: int) -> Iterator[A]:
        """Yield a node's last `baseline` records of the hour before, and those of this hour."""
        kind = KIND_OF_MODEL[model]

        def lines(records: HourRecords) -> Iterator[bytes]:
            found = records.lines(kind, node)
            return filter(may_have_energy, found) if kind in _ENERGY_KINDS else found

        earlier = deque(lines(self._earlier), baseline) if baseline else ()
        for line in itertools.chain(earlier, lines(self._records)):
            if (record := self._archive.decode(StoredRecord(self._cluster, kind, node, line), model)) is not None:
                yield record
