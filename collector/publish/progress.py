"""What each publisher wants, and how far it has been served."""

from collections import defaultdict
from contextlib import suppress

import msgspec

from collector.config.remotes import Publisher
from collector.config.site import Site
from spool.archive.feed import START, Feed, feeds
from spool.archive.prune import Needed
from spool.errors import DamageError
from spool.query import Query
from spool.records.identity import digest
from spool.records.kinds import ALIASES
from spool.state import CURSORS, State, read_state

#: `reached` is the last commit that was gone through, and `owed` has those before it that were damaged.
#: `sent` has only records that the cursor does not speak for: by their commit's `origin`, or none for the spool.
#: `seen` has the spool's files that need no second reading.
SCHEMA = f"""
{CURSORS}
CREATE TABLE owed (cluster TEXT, number INTEGER, PRIMARY KEY (cluster, number));
CREATE TABLE sent (name BLOB PRIMARY KEY, origin TEXT, hour INTEGER) WITHOUT ROWID;
CREATE INDEX by_origin ON sent (origin, hour);
CREATE TABLE seen (name TEXT PRIMARY KEY) WITHOUT ROWID;
"""


def query_of(site: Site, publisher: Publisher) -> Query:
    return Query(
        frozenset(["queue"] if publisher.brokers else (ALIASES.get(kind, kind) for kind in publisher.types)),
        frozenset(name for cluster in publisher.clusters for name in site.config.cluster_spellings(cluster)),
        start=publisher.start.timestamp() if publisher.start else 0,
    )


def purpose_of(site: Site, publisher: Publisher) -> str:
    """Progress holds only while this does. A new password or one more broker is no reason to send all again."""
    query = query_of(site, publisher)
    place = publisher.url, publisher.index_prefix, publisher.destination, publisher.vhost
    return digest(msgspec.json.encode((place, sorted(query.kinds), sorted(query.clusters), query.start))).hex()


def commits_due(state: State, feed: Feed) -> dict[int, bool]:
    """Each commit to send, and whether it lies past the cursor. All are due if the archive has lost that commit."""
    cursor = state.cursor_of(feed)
    rows = state.execute("SELECT number FROM owed WHERE cluster = ?", (feed.cluster,))
    owed = dict.fromkeys(sorted(int(number) for (number,) in rows), False)
    return owed | dict.fromkeys(feed.numbers_after(cursor), True)


def _due_by_name(site: Site, name: str, feed: Feed) -> list[int]:
    def due(state: State) -> dict[int, bool] | None:
        is_same_purpose = state.get("purpose") == purpose_of(site, site.config.publishers[name])
        return commits_due(state, feed) if is_same_purpose else None

    known = read_state(site.store, f"publish-{name}", due)
    return list(feed.numbers_after(START) if known is None else known)


def unpublished(site: Site) -> Needed:
    """Whether some publisher still waits for records of a cluster, an hour and a type."""
    waiting: dict[tuple[str, int], set[Query]] = defaultdict(set)
    archive = site.store.archive.path
    for name, publisher in site.config.publishers.items():
        query = query_of(site, publisher)
        for feed in (feed for feed in feeds(archive) if query.wants_cluster(feed.cluster)):
            for number in _due_by_name(site, name, feed):
                with suppress(DamageError):
                    if (hour := feed.entry(number).hour_number) >= query.first_hour:
                        waiting[feed.cluster, hour].add(query)
    return lambda cluster, hour, kind: any(query.wants_kind(kind) for query in waiting.get((cluster, hour), ()))
