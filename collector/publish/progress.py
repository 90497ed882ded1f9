"""Which records each publisher selects, and which of them it has already been sent."""

from collections import defaultdict
from contextlib import suppress
from typing import NamedTuple

import msgspec

from collector.config.remotes import Publisher
from collector.config.site import Site
from spool.archive.feed import START, Feed, feeds
from spool.archive.prune import IsNeeded
from spool.errors import DamageError
from spool.query import Query
from spool.records.identity import digest
from spool.records.kinds import ALIASES
from spool.state import CURSORS, State, read_state

#: The tables of `state/publish-NAME.db`:
#: - `reached` has the cursor of each cluster: the last commit that was processed.
#: - `owed` has the commits before the cursor that were damaged, and must be read again.
#: - `sent` has the IDs of sent records that the cursor does not cover yet. `origin` is "CLUSTER/COMMIT", or "" for a
#:   record from the spool.
#: - `seen` has the names of the spool files that need not be read again.
SCHEMA = f"""
{CURSORS}
CREATE TABLE owed (cluster TEXT, number INTEGER, PRIMARY KEY (cluster, number));
CREATE TABLE sent (name BLOB PRIMARY KEY, origin TEXT, hour INTEGER) WITHOUT ROWID;
CREATE INDEX by_origin ON sent (origin, hour);
CREATE TABLE seen (name TEXT PRIMARY KEY) WITHOUT ROWID;
"""


def query_of(site: Site, publisher: Publisher) -> Query:
    """Return the query for the records that a publisher selects. A STOMP broker gets only queue records."""
    return Query(
        frozenset(["queue"] if publisher.brokers else (ALIASES.get(kind, kind) for kind in publisher.types)),
        frozenset(name for cluster in publisher.clusters for name in site.config.all_cluster_names(cluster)),
        start=publisher.start.timestamp() if publisher.start else 0,
    )


def settings_hash(site: Site, publisher: Publisher) -> str:
    """Return a hash of a publisher's destination and selection. If it changes, all records are sent again.

    It excludes the credentials and the list of brokers, so that changing those keeps the progress.
    """
    query = query_of(site, publisher)
    destination = publisher.url, publisher.index_prefix, publisher.destination, publisher.vhost
    return digest(msgspec.json.encode((destination, sorted(query.kinds), sorted(query.clusters), query.start))).hex()


class DueCommit(NamedTuple):
    """A commit that must still be sent."""

    number: int
    #: True if it is after the cursor, and False if it is a damaged commit that is being retried.
    is_new: bool


def commits_due(state: State, feed: Feed) -> list[DueCommit]:
    """Return the commits that must be sent. If the archive has lost the cursor's commit, that is all of them."""
    cursor = state.cursor_of(feed)
    rows = state.execute("SELECT number FROM owed WHERE cluster = ?", (feed.cluster,))
    is_new = dict.fromkeys(sorted(int(number) for (number,) in rows), False)
    is_new |= dict.fromkeys(feed.numbers_after(cursor), True)
    return [DueCommit(number, is_new[number]) for number in is_new]


def _unsent_commit_numbers(site: Site, name: str, feed: Feed) -> list[int]:
    """Return the commits that the named publisher still needs. Without a valid state, that is all of them."""

    def read_due(state: State) -> list[int] | None:
        if state.get("purpose") != settings_hash(site, site.config.publishers[name]):
            return None
        return [commit.number for commit in commits_due(state, feed)]

    numbers = read_state(site.store, f"publish-{name}", read_due)
    return list(feed.numbers_after(START)) if numbers is None else numbers


def unpublished(site: Site) -> IsNeeded:
    """Return a function that tells whether any publisher still needs the records of a cluster, hour and type."""
    waiting: dict[tuple[str, int], set[Query]] = defaultdict(set)
    archive = site.store.archive.path
    for name, publisher in site.config.publishers.items():
        query = query_of(site, publisher)
        for feed in (feed for feed in feeds(archive) if query.wants_cluster(feed.cluster)):
            for number in _unsent_commit_numbers(site, name, feed):
                with suppress(DamageError):
                    if (hour := feed.entry(number).hour_number) >= query.first_hour:
                        waiting[feed.cluster, hour].add(query)
    return lambda cluster, hour, kind: any(query.wants_kind(kind) for query in waiting.get((cluster, hour), ()))
