"""Finding each node's newest records without reading the others."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from collector.archive.clusters import sealed_summaries
from collector.archive.reader import Archive
from spool.archive.frames import SHARED_BYTES
from spool.archive.sealed import SealedHour
from spool.errors import JobspoolError
from spool.hints import UNIQUE_ENDING_LENGTH, hint_of
from spool.intake.read import IgnoredRejections, Intake
from spool.producers import Producer, open_input, producers
from spool.reader import StoredRecord
from spool.records.decode import seconds_of
from spool.records.record import Record
from spool.records.times import HOUR, hour_of
from spool.unsealed import input_names


class LatestRecord(NamedTuple):
    time: float
    #: None if getting it would have meant decompressing a large frame of samples, or if only its summary is left.
    stored: StoredRecord | None


def latest_by_node(archive: Archive, cluster: str, kind: str, since: float) -> dict[str, LatestRecord]:
    """Return each node's newest record of a type, if that is no older than `since`. Aliases count too."""
    names = archive.config.all_cluster_names(cluster)
    latest: dict[str, LatestRecord] = {}

    def time_to_beat(node: str) -> float:
        return latest[node].time if node in latest else since

    for record in _newest_spooled(archive, kind, hour_of(since)):
        if record.cluster in names and record.kind == kind and record.seconds >= time_to_beat(record.node):
            stored = StoredRecord(record.cluster, kind, record.node, record.line)
            latest[record.node] = LatestRecord(record.seconds, stored)
    hours = ((hour, name) for name in names for hour in archive.sealed_hours(name, hour_of(since)))
    for hour, name in sorted(hours, reverse=True):
        sealed = archive.sealed_hour(name, hour)
        for node in sealed.nodes(kind):
            if found := _newest_sealed(sealed, kind, node, time_to_beat(node)):
                latest[node] = found
        if kind == "sample" and (kind in sealed.pruned_kinds or kind not in sealed.kinds()):
            for usage in sealed_summaries(archive, sealed):
                times = usage.sample_times.times if usage.sample_times else []
                if times and (time := hour * HOUR + times[-1]) > time_to_beat(usage.node):
                    latest[usage.node] = LatestRecord(time, None)
    return latest


def _newest_sealed(sealed: SealedHour, kind: str, node: str, since: float) -> LatestRecord | None:
    newest = None
    for piece in sealed.slices(kind)[node]:
        frame = piece.frame
        if frame.last < since:
            continue
        if kind == "sample" and len(frame.nodes) == 1 and frame.raw_size >= SHARED_BYTES:
            newest = LatestRecord(frame.last, None)
        elif (lines := sealed.lines(piece)) and (time := seconds_of(lines[-1])) >= since:
            newest = LatestRecord(time, StoredRecord(sealed.cluster, kind, node, lines[-1]))
        since = newest.time if newest else since
    return newest


def _newest_spooled(archive: Archive, kind: str, first_hour: int) -> Iterator[Record]:
    """Yield the records of the spool files that can hold a node's newest record."""
    spool = archive.store.spool.readable()
    for producer in producers(spool, lambda problem: archive.report_problem(JobspoolError(problem))):
        unnamed, recent = [], []
        for name in sorted(input_names(producer)):
            hint = hint_of(name)
            if hint is None:
                unnamed.append(name)
            elif hint.may_hold({kind}) and hint.last_hour >= first_hour:
                recent.append((hint.last_hour, name[-UNIQUE_ENDING_LENGTH:], name))  # this sorts by time of writing
        names = [name for _, _, name in sorted(recent)]
        has_one_node = not producer.name.startswith("_") or producer.name == "_slurm"
        yield from _records_of(archive, producer, (names[-1:] if has_one_node else names) + unnamed)


def spooled_by(archive: Archive, producer_name: str) -> Iterator[Record]:
    """Yield the records in one directory of the spool."""
    with suppress(OSError), Producer(archive.store.spool.readable(), producer_name) as producer:
        yield from _records_of(archive, producer, sorted(input_names(producer)))


def _records_of(archive: Archive, producer: Producer, names: list[str]) -> Iterator[Record]:
    intake = Intake(archive.own_cluster, archive.store.limits)
    for name in names:
        try:
            file, _ = open_input(name, producer.fd)
            with file:
                yield from intake.records(file, IgnoredRejections())
        except FileNotFoundError:
            continue  # a merge has taken it
        except OSError as error:
            archive.report_problem(JobspoolError(f"{producer.label(name)}: {error.strerror}"))
