"""One pass of a publisher. The journal sees to it that every record goes; the spool only lets one go sooner."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from collector.archive.reader import Archive
from collector.config.remotes import Publisher
from collector.config.site import Site
from collector.publish.delivery import Delivery, Parcel, Published
from collector.publish.progress import SCHEMA, commits_due, purpose_of, query_of
from spool.archive.feed import START, Feed, cursor_at, feeds
from spool.errors import DamageError, JobspoolError
from spool.hints import Hint
from spool.query import Query
from spool.reader import Stored
from spool.records.decode import seconds_of
from spool.records.times import hour_of
from spool.state import State, with_state

_SPOOL = ""


def send_new(
    site: Site,
    name: str,
    publisher: Publisher,
    label: str | None = None,
) -> Published:
    """Send what the publisher has not had. Raises BusyError and UsageError."""

    def work(state: State) -> Published:
        if state.get("purpose") != (purpose := purpose_of(site, publisher)):
            for table in ("reached", "owed", "sent", "seen"):
                state.execute(f"DELETE FROM {table}")
            state.put("purpose", purpose)
        with Delivery(site, label or f"publish:{name}", publisher) as delivery:
            _Pass(site, query_of(site, publisher), state, delivery).run()
        return delivery.report

    return with_state(site.store, f"publish-{name}", SCHEMA, work)


def send_again(site: Site, label: str, publisher: Publisher, query: Query) -> Published:
    """Send whatever matches, and leave the progress as it is. Raises UsageError."""
    with Delivery(site, label, publisher) as delivery:
        delivery.deliver(Archive.of(site, delivery.report.add_error).stored(query))
    return delivery.report


@dataclass
class _Pass:
    site: Site
    query: Query
    state: State
    delivery: Delivery
    damaged: set[tuple[str, int]] = field(default_factory=set)

    def run(self) -> None:
        self._sealed()
        spans = self._unsealed()
        # What had left the spool when that was listed is in a commit by now, or was a copy.
        self._sealed()
        for (hour,) in self.state.execute("SELECT DISTINCT hour FROM sent WHERE origin = ?", (_SPOOL,)).fetchall():
            if not any(first <= hour <= last for first, last in spans):
                self.state.execute("DELETE FROM sent WHERE origin = ? AND hour = ?", (_SPOOL, hour))

    def _deliver(self, records: Iterable[Stored], origin: str) -> None:
        def is_done(name: bytes) -> bool:
            return self.state.execute("SELECT 1 FROM sent WHERE name = ?", (name,)).fetchone() is not None

        def note_done(parcels: list[Parcel]) -> None:
            rows = [(parcel.name, origin, hour_of(seconds_of(parcel.record.line))) for parcel in parcels]
            self.state.executemany("INSERT INTO sent VALUES (?, ?, ?)", rows)
            self.state.commit()

        self.delivery.deliver(records, is_done, note_done)

    def _sealed(self) -> None:
        for feed in feeds(self.site.store.archive.readable()):
            if not self.query.wants_cluster(feed.cluster):
                continue
            if not feed.has(self.state.cursor_of(feed)):
                self.state.execute("DELETE FROM owed WHERE cluster = ?", (feed.cluster,))
                self.state.advance(feed, START)
            for number, is_new in commits_due(self.state, feed).items():
                if (feed.cluster, number) not in self.damaged:
                    self._commit(feed, number, is_new)

    def _commit(self, feed: Feed, number: int, is_new: bool) -> None:
        """A damaged one gives what it can, holds up no other, and is looked at again until it is repaired."""
        cluster, damage = feed.cluster, list[JobspoolError]()
        origin = f"{cluster}/{number}"
        try:
            entry = feed.entry(number)
        except DamageError as error:
            damage.append(error)
        else:
            if entry.hour_number >= self.query.first_hour:
                archive = Archive.of(self.site, damage.append)
                self._deliver(archive.stored_in(archive.sealed_commit(feed, entry), self.query), origin)
            if is_new:
                self.state.advance(feed, cursor_at(entry))
        if damage:
            self.delivery.report.add_error(damage[0])
            self.damaged.add((cluster, number))
            self.state.execute("REPLACE INTO owed VALUES (?, ?)", (cluster, number))
        else:
            self.state.execute("DELETE FROM owed WHERE cluster = ? AND number = ?", (cluster, number))
            self.state.execute("DELETE FROM sent WHERE origin = ?", (origin,))

    def _unsealed(self) -> set[tuple[int, int]]:
        """Gives the spans of hours that the spool has records of."""
        seen = {name for (name,) in self.state.execute("SELECT name FROM seen")}
        present, spans = set(), set()

        def wanted(name: str, hint: Hint | None) -> bool:
            if hint is None:  # another producer may use its name again
                return True
            if not self.query.wants_file(hint):
                return False
            present.add(name)
            spans.add((hint.first_hour, hint.last_hour))
            return name not in seen

        def records() -> Iterator[Stored]:
            for record in Archive.of(self.site, self.delivery.report.add_error).spooled(wanted):
                if self.query.wants(record):
                    spans.add((hour_of(record.seconds), hour_of(record.seconds)))
                    yield Stored(record.cluster, record.kind, record.node, record.line)

        self._deliver(records(), _SPOOL)
        self.state.executemany("DELETE FROM seen WHERE name = ?", ((name,) for name in seen - present))
        self.state.executemany("INSERT INTO seen VALUES (?)", ((name,) for name in present - seen))
        return spans
