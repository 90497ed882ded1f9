"""Each node's newest record of a type, found without reading the others."""

from collections.abc import Iterator
from contextlib import suppress

from collector.config.site import Site
from spool.archive import tree
from spool.archive.frames import SHARED_BYTES, Codec
from spool.archive.sealed import SealedHour
from spool.hints import SUFFIXES, hint_of
from spool.intake.read import Intake, Unkept
from spool.producers import Producer, open_regular, producers
from spool.records.decode import seconds_of
from spool.records.record import Record
from spool.records.times import hour_of

#: A record's time, and its line unless that would have meant unpacking a large frame.
Latest = tuple[float, bytes | None]


def latest_by_node(site: Site, cluster: str, kind: str, since: float) -> dict[str, Latest]:
    found: dict[str, Latest] = {}
    intake = Intake(cluster, site.store.limits)
    for producer in producers(site.store.spool.readable(), lambda _: None):
        for record in _newest_spooled(producer, intake, kind, hour_of(since)):
            if (record.cluster, record.kind) == (cluster, kind) and record.seconds >= found.get(record.node, (since,))[
                0
            ]:
                found[record.node] = record.seconds, record.line
    archive, codec = site.store.archive.readable(), Codec()
    for hour in tree.hours(archive, cluster, hour_of(since), reverse=True):
        sealed = SealedHour(archive, cluster, hour, codec, lambda _: None)
        for node, slices in sealed.slices(kind).items():
            for piece in slices:
                if piece.frame.last < found.get(node, (since,))[0]:
                    continue
                if kind == "sample" and len(piece.frame.nodes) == 1 and piece.frame.raw_size >= SHARED_BYTES:
                    found[node] = piece.frame.last, None
                elif (lines := sealed.lines(piece)) and seconds_of(lines[-1]) >= found.get(node, (since,))[0]:
                    found[node] = seconds_of(lines[-1]), lines[-1]
    return found


def _newest_spooled(producer: Producer, intake: Intake, kind: str, first_hour: int) -> Iterator[Record]:
    """Of the files that a node has named in our way, only the last can hold its newest record."""
    names = [entry.name for entry in producer.entries() if entry.name[0] != "." and entry.name.endswith(SUFFIXES)]
    hinted = [(hint.last_hour, name[-38:], name) for name in names if (hint := hint_of(name)) and hint.may_hold({kind})]
    recent = [name for hour, _, name in sorted(hinted) if hour >= first_hour]
    of_one_node = not producer.name.startswith("_") or producer.name == "_slurm"
    for name in [*(recent[-1:] if of_one_node else recent), *(name for name in names if hint_of(name) is None)]:
        with suppress(OSError), open_regular(name, producer.fd) as file:
            yield from intake.records(file, Unkept())
