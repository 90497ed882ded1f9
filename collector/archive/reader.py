"""`Archive`, through which everything outside `spool/` reads records."""

import logging
import math
import time
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from typing import Any, Protocol, Self

import msgspec

from collector.config.schema import Config
from collector.config.site import Site
from spool.archive import tree
from spool.archive.feed import Feed
from spool.archive.frames import Codec
from spool.archive.manifest import JournalEntry
from spool.archive.sealed import SealedHour
from spool.errors import DamageError, JobspoolError, fail
from spool.hints import FileNameHint
from spool.index import Mention, mentions
from spool.query import Query
from spool.reader import HourRecords, StoredRecord, read
from spool.records.base import A
from spool.records.decode import decode, seconds_of
from spool.records.foreign import decode_own
from spool.records.kinds import ADDED_KINDS, KIND_OF_MODEL
from spool.records.record import Record
from spool.records.times import DAY, hour_of
from spool.store import Store
from spool.unsealed import unsealed_records

log = logging.getLogger(__name__)

OnProblem = Callable[[JobspoolError], None]


class RecordReader(Protocol):
    """The part of `Archive` that reads typed records. A cache, or some records in memory, can stand in for it."""

    config: Config

    def records(self, query: Query, *models: type[A]) -> Iterator[A]: ...


class Archive:
    """Reads a site's records, sealed or still in the spool. It takes no lock and needs no write access.

    There is one policy for problems. A damaged file, an unreadable one, or a stored record that does not fit its
    type costs only the records that it hides. Each problem goes to `on_problem` once, and reading continues if that
    returns. By default it raises.

    An instance answers one question, such as one command or one pass of the collector. `now` is that question's time.
    """

    def __init__(
        self,
        store: Store,
        own_cluster: str,
        on_problem: OnProblem = fail,
        config: Config | None = None,
        now: float | None = None,
    ) -> None:
        self.store = store
        #: This site's cluster. Spooled records that name no cluster belong to it.
        self.own_cluster = own_cluster
        self.config = config or Config()
        self.now = time.time() if now is None else now
        #: The messages of the problems so far.
        self.problems: set[str] = set()
        #: The latest problem, even if it was reported before. It changes whenever some reading meets one.
        self.last_problem: JobspoolError | None = None
        #: If it is set, a list of jobs fails rather than read more records than this in place of the query tables.
        self.max_records_to_compute: int | None = None
        self._on_problem = on_problem
        self._notices: set[str] = set()
        self._codec = Codec()

    @classmethod
    def of(cls, site: Site, on_problem: OnProblem = fail, now: float | None = None) -> Self:
        return cls(site.store, site.reading_cluster, on_problem, site.config, now)

    def without_reporting(self) -> "Archive":
        """Return a reader that keeps its problems to itself, for looking at damage that was reported before."""
        reader = Archive(self.store, self.own_cluster, lambda _: None, self.config, self.now)
        reader._notices = self._notices
        return reader

    def log_once(self, notice: str) -> None:
        if notice not in self._notices:
            self._notices.add(notice)
            log.info("%s", notice)

    def report_problem(self, error: JobspoolError) -> None:
        self.last_problem = error
        if str(error) not in self.problems:
            self._on_problem(error)
            self.problems.add(str(error))

    # Records, from the archive and the spool together. Each comes once.

    def stored(self, query: Query, *, newest_hour_first: bool = False) -> Iterator[StoredRecord]:
        """Yield records as they are stored, by hour, cluster, type, node and time."""
        return read(
            self.store, query, self.own_cluster, on_problem=self.report_problem, newest_hour_first=newest_hour_first
        )

    def records(self, query: Query, *models: type[A]) -> Iterator[A]:
        """Yield typed records, in the same order. The models take the place of `query.kinds`."""
        by_kind = {KIND_OF_MODEL[model]: model for model in models}
        for stored in self.stored(replace(query, kinds=frozenset(by_kind))):
            if (record := self.decode(stored, by_kind[stored.kind])) is not None:
                yield record

    def decode(self, stored: StoredRecord, model: type[A]) -> A | None:
        """Return the typed form of a record. If it does not fit the model, report that and return None.

        A foreign record also gives None. It is not reported, because nothing is damaged.
        """
        if stored.kind in ADDED_KINDS:
            return decode_own(stored.line, model)
        try:
            return decode(stored.line, model)
        except msgspec.ValidationError as error:
            owner = f"{stored.cluster}/{stored.node}" if stored.node else stored.cluster
            self.report_problem(DamageError(f"Invalid {stored.kind} record of {owner} in the archive: {error}"))
            return None

    def decoded(self, records: HourRecords, kind: str, node: str, model: type[A]) -> Iterator[A]:
        """Yield the typed form of one node's records of an hour, in time order."""
        for line in records.lines(kind, node):
            if (record := self.decode(StoredRecord(records.sealed.cluster, kind, node, line), model)) is not None:
                yield record

    def decoded_of_all_nodes(self, records: HourRecords, model: type[A]) -> Iterator[A]:
        """Yield an hour's typed records of one type, by node and time."""
        kind = KIND_OF_MODEL[model]
        for node in records.nodes(kind) if kind in records.kinds() else ():
            yield from self.decoded(records, kind, node, model)

    def mentions(self, query: Query) -> set[Mention]:
        """Return the hours and nodes whose records mention `query.job`."""
        return mentions(self.store, query, self.own_cluster, self.report_problem)

    def stored_in_hours(self, cluster: str, kind: str, hours: Collection[int]) -> Iterator[StoredRecord]:
        """Yield the records of some hours that may be far apart, in no order. A record can come twice."""

        def wants_file(_: str, hint: FileNameHint | None) -> bool:
            if hint is None:
                return True
            return hint.may_hold({kind}) and any(hint.first_hour <= hour <= hint.last_hour for hour in hours)

        for record in self.spooled(wants_file):
            if (record.cluster, record.kind) == (cluster, kind) and hour_of(record.seconds) in hours:
                yield StoredRecord(cluster, kind, record.node, record.line)
        for hour in sorted(hours):
            yield from self.stored_in(self.sealed_hour(cluster, hour), Query(kinds=frozenset({kind})))

    # The two halves, for consumers that keep track of what they have read.

    def spooled(self, wants_file: Callable[[str, FileNameHint | None], bool]) -> Iterator[Record]:
        """Yield all records of the spool files that are wanted by name, duplicates included."""
        return unsealed_records(self.store, self.own_cluster, wants_file, self.report_problem)

    def stored_in(self, sealed: SealedHour, query: Query) -> Iterator[StoredRecord]:
        """Yield the records of a sealed hour or commit that match the query's types, nodes and times."""
        for kind in sorted(filter(query.wants_kind, sealed.kinds())):
            for node in filter(query.wants_node, sealed.nodes(kind)):
                for piece in sealed.slices(kind)[node]:
                    all_in_range = query.start <= piece.frame.first and piece.frame.last < query.end
                    for line in sealed.lines(piece):
                        if all_in_range or query.start <= seconds_of(line) < query.end:
                            yield StoredRecord(sealed.cluster, kind, node, line)

    def sealed_hour(self, cluster: str, hour: int, commit: int | None = None) -> SealedHour:
        """Return the manifests of one hour, or of one commit to it. No record is read yet."""
        return SealedHour(self.store.archive.readable(), cluster, hour, self._codec, self.report_problem, commit)

    def sealed_commit(self, feed: Feed, entry: JournalEntry) -> SealedHour:
        """Return the manifest of one entry of the commit feed."""
        return self.sealed_hour(feed.cluster, entry.hour_number, entry.commit)

    # What there is.

    def sealed_clusters(self) -> list[str]:
        return tree.clusters(self.store.archive.readable())

    def sealed_hours(
        self, cluster: str, first: int = 0, last: int = tree.LAST_HOUR, *, newest_first: bool = False
    ) -> Iterator[int]:
        """Yield the hours from `first` to `last`, both included, in which something is sealed."""
        return tree.hours(self.store.archive.readable(), cluster, first, last, newest_first)

    def not_far_ahead(self, query: Query) -> Query:
        """End an open query a day from now. A later sample has a wrong time, and would stretch its job up to it."""
        return query if query.end < math.inf else replace(query, end=self.now + DAY)


def attributes_of(stored: StoredRecord) -> list[dict[str, Any]]:
    """Return a record's attributes as they are stored. An error record gives one dict for each error."""
    envelope = msgspec.json.decode(stored.line)
    rows: list[dict[str, Any]] = [envelope["data"]["attributes"]] if envelope.get("data") else envelope["errors"]
    return rows
