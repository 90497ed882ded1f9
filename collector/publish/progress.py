"""What each publisher wants, and how far it has been served."""

import sqlite3
from collections import defaultdict
from contextlib import closing, suppress

import msgspec

from collector.config.remotes import Publisher
from collector.config.site import Site
from spool.archive.journal import Journal, journalled_clusters
from spool.archive.prune import Needed
from spool.errors import DamageError
from spool.query import Query
from spool.records.identity import digest
from spool.records.kinds import ALIASES
from spool.records.times import parse_hour

#: `reached` is the last commit that was gone through, and `owed` has those before it that were damaged.
#: `sent` has only records that the cursor does not speak for: by their commit's `origin`, or none for the spool.
#: `seen` has the spool's files that need no second reading.
SCHEMA = """
CREATE TABLE reached (cluster TEXT PRIMARY KEY, number INTEGER, sha256 TEXT);
CREATE TABLE owed (cluster TEXT, number INTEGER, PRIMARY KEY (cluster, number));
CREATE TABLE sent (name BLOB PRIMARY KEY, origin TEXT, hour INTEGER) WITHOUT ROWID;
CREATE INDEX by_origin ON sent (origin, hour);
CREATE TABLE seen (name TEXT PRIMARY KEY) WITHOUT ROWID;
"""


def query_of(site: Site, publisher: Publisher) -> Query:
    return Query(
        frozenset(["queue"] if publisher.brokers else (ALIASES.get(kind, kind) for kind in publisher.types)),
        frozenset(name for cluster in publisher.clusters for name in site.spellings(cluster)),
        start=publisher.start.timestamp() if publisher.start else 0,
    )


def purpose_of(site: Site, publisher: Publisher) -> str:
    """Progress holds only while this does. A new password or one more broker is no reason to send all again."""
    query = query_of(site, publisher)
    place = publisher.url, publisher.index_prefix, publisher.destination, publisher.vhost
    return digest(msgspec.json.encode((place, sorted(query.kinds), sorted(query.clusters), query.start))).hex()


def commits_due(database: sqlite3.Connection | None, journal: Journal) -> dict[int, bool]:
    """Each with whether it lies past the cursor. All, if the cursor is of another archive."""
    cluster, head = journal.folder.name, journal.sealed_head()
    done, owed = 0, []
    if database is not None:
        cursors = database.execute("SELECT number, sha256 FROM reached WHERE cluster = ?", (cluster,))
        done = journal.reached(cursors.fetchall())
        owed = [number for (number,) in database.execute("SELECT number FROM owed WHERE cluster = ?", (cluster,))]
    return {number: number > done for number in sorted({*owed, *journal.commits(after=done)}) if number <= head}


def _due_by_name(site: Site, name: str, journal: Journal) -> dict[int, bool]:
    address = f"{(site.store.state.path / f'publish-{name}.db').as_uri()}?mode=ro"
    with suppress(sqlite3.Error), closing(sqlite3.connect(address, uri=True)) as database:
        purpose = database.execute("SELECT value FROM value WHERE name = 'purpose'").fetchone()
        if purpose == (purpose_of(site, site.config.publishers[name]),):
            return commits_due(database, journal)
    return commits_due(None, journal)


def unpublished(site: Site) -> Needed:
    """Whether some publisher still waits for records of a cluster, an hour and a type."""
    waiting: dict[tuple[str, int], set[Query]] = defaultdict(set)
    archive = site.store.archive.path
    for name, publisher in site.config.publishers.items():
        query = query_of(site, publisher)
        for cluster in filter(query.wants_cluster, journalled_clusters(archive)):
            journal = Journal(archive, cluster)
            for number in _due_by_name(site, name, journal):
                with suppress(DamageError):
                    if (hour := parse_hour(journal.entry(number).hour, "/")) >= query.first_hour:
                        waiting[cluster, hour].add(query)
    return lambda cluster, hour, kind: any(query.wants_kind(kind) for query in waiting.get((cluster, hour), ()))
