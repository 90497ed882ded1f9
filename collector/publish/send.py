"""One pass of a publisher.

Following the archive's journal guarantees that every record is sent. Reading the spool only sends records sooner.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from collector.archive.reader import Archive
from collector.config.remotes import Publisher
from collector.config.site import Site
from collector.publish.delivery import Delivery, OutgoingRecord, PublishReport
from collector.publish.progress import SCHEMA, DueCommit, commits_due, query_of, settings_hash
from spool.archive.feed import START, Feed, cursor_at, feeds
from spool.errors import DamageError, JobspoolError
from spool.hints import FileNameHint
from spool.query import Query
from spool.reader import StoredRecord
from spool.records.decode import seconds_of
from spool.records.times import hour_of
from spool.state import State, with_state

#: The `origin`, in the table `sent`, of a record that was sent from the spool.
_SPOOL_ORIGIN = ""


def send_new(
    site: Site,
    name: str,
    publisher: Publisher,
    label: str | None = None,
) -> PublishReport:
    """Send the records that the publisher has not received yet. Raises BusyError and UsageError."""

    def work(state: State) -> PublishReport:
        if state.get("purpose") != (purpose := settings_hash(site, publisher)):
            for table in ("reached", "owed", "sent", "seen"):
                state.execute(f"DELETE FROM {table}")
            state.put("purpose", purpose)
        with Delivery(site, label or f"publish:{name}", publisher) as delivery:
            _Pass(site, query_of(site, publisher), state, delivery).run()
        return delivery.report

    return with_state(site.store, f"publish-{name}", SCHEMA, work)


def send_again(site: Site, label: str, publisher: Publisher, query: Query) -> PublishReport:
    """Send all records that match the query, and do not change the stored progress. Raises UsageError."""
    with Delivery(site, label, publisher) as delivery:
        delivery.deliver(Archive.of(site, delivery.report.add_error).stored(query))
    return delivery.report


@dataclass
class _Pass:
    """Sends a publisher's new records, and updates its stored progress."""

    site: Site
    query: Query
    state: State
    delivery: Delivery
    #: The damaged commits that this pass has already reported, by cluster and number.
    damaged: set[tuple[str, int]] = field(default_factory=set)

    def run(self) -> None:
        self._send_archive()
        spool_hours = self._send_spool()
        # A record that had left the spool before it was listed is now in a commit, or was a duplicate. So after
        # this second step, the IDs of hours that are no longer in the spool can be deleted.
        self._send_archive()
        for (hour,) in self.state.execute(
            "SELECT DISTINCT hour FROM sent WHERE origin = ?", (_SPOOL_ORIGIN,)
        ).fetchall():
            if not any(first <= hour <= last for first, last in spool_hours):
                self.state.execute("DELETE FROM sent WHERE origin = ? AND hour = ?", (_SPOOL_ORIGIN, hour))

    def _deliver(self, records: Iterable[StoredRecord], origin: str) -> None:
        """Send the records that are not in the table `sent`, and add each finished batch to that table."""

        def was_sent(record_id: bytes) -> bool:
            return self.state.execute("SELECT 1 FROM sent WHERE name = ?", (record_id,)).fetchone() is not None

        def mark_sent(finished: list[OutgoingRecord]) -> None:
            rows = [(outgoing.id, origin, hour_of(seconds_of(outgoing.record.line))) for outgoing in finished]
            self.state.executemany("INSERT INTO sent VALUES (?, ?, ?)", rows)
            self.state.commit()

        self.delivery.deliver(records, was_sent, mark_sent)

    def _send_archive(self) -> None:
        """Send the commits that are due, for each selected cluster."""
        for feed in feeds(self.site.store.archive.readable()):
            if not self.query.wants_cluster(feed.cluster):
                continue
            if not feed.has(self.state.cursor_of(feed)):  # a restore has lost commits that were sent
                self.state.execute("DELETE FROM owed WHERE cluster = ?", (feed.cluster,))
                self.state.advance(feed, START)
            for commit in commits_due(self.state, feed):
                if (feed.cluster, commit.number) not in self.damaged:
                    self._send_commit(feed, commit)

    def _send_commit(self, feed: Feed, commit: DueCommit) -> None:
        """Send one commit. If it is damaged, send its readable records and retry it in each pass until it is repaired.

        A damaged commit does not delay later commits.
        """
        cluster, number = feed.cluster, commit.number
        damage: list[JobspoolError] = []
        origin = f"{cluster}/{number}"
        try:
            entry = feed.entry(number)
        except DamageError as error:
            damage.append(error)
        else:
            if entry.hour_number >= self.query.first_hour:
                archive = Archive.of(self.site, damage.append)
                self._deliver(archive.stored_in(archive.sealed_commit(feed, entry), self.query), origin)
            if commit.is_new:
                self.state.advance(feed, cursor_at(entry))
        if damage:
            self.delivery.report.add_error(damage[0])
            self.damaged.add((cluster, number))
            self.state.execute("REPLACE INTO owed VALUES (?, ?)", (cluster, number))
        else:
            self.state.execute("DELETE FROM owed WHERE cluster = ? AND number = ?", (cluster, number))
            self.state.execute("DELETE FROM sent WHERE origin = ?", (origin,))

    def _send_spool(self) -> set[tuple[int, int]]:
        """Send the new records in the spool. Return the ranges of hours, first and last, that it has records for."""
        seen = {name for (name,) in self.state.execute("SELECT name FROM seen")}
        present, hour_ranges = set(), set()

        def should_read(name: str, hint: FileNameHint | None) -> bool:
            if hint is None:  # another producer's file: its name may be reused, so always read it
                return True
            if not self.query.wants_file(hint):
                return False
            present.add(name)
            hour_ranges.add((hint.first_hour, hint.last_hour))
            return name not in seen

        def records() -> Iterator[StoredRecord]:
            for record in Archive.of(self.site, self.delivery.report.add_error).spooled(should_read):
                if self.query.wants(record):
                    hour_ranges.add((hour_of(record.seconds), hour_of(record.seconds)))
                    yield StoredRecord(record.cluster, record.kind, record.node, record.line)

        self._deliver(records(), _SPOOL_ORIGIN)
        self.state.executemany("DELETE FROM seen WHERE name = ?", ((name,) for name in seen - present))
        self.state.executemany("INSERT INTO seen VALUES (?)", ((name,) for name in present - seen))
        return hour_ranges
