"""Which clusters there are records of, and how recent those are."""

from collector.config.site import Site
from spool.archive import tree
from spool.hints import Hint
from spool.records.times import DAY, hour_of
from spool.unsealed import unsealed_records


def newest_hours(site: Site, now: float) -> dict[str, int]:
    """Each cluster's last hour with a record, up to now. One spool file for each hour and set of types is enough.

    A record that is over a day ahead has a wrong time, and counts only if its cluster has no other.
    """
    archive, present = site.store.archive.readable(), hour_of(now)
    newest = {name: next(tree.hours(archive, name, last=present, reverse=True), 0) for name in tree.clusters(archive)}
    tried: set[Hint] = set()

    def wanted(name: str, hint: Hint | None) -> bool:
        if hint is None:
            return True
        fresh = hint not in tried
        tried.add(hint)
        return fresh

    ahead = {}
    for record in unsealed_records(site.store, site.reading_cluster, wanted, lambda _: None):
        if record.seconds > now + DAY:
            ahead[record.cluster] = present
        else:
            newest[record.cluster] = max(newest.get(record.cluster, 0), min(hour_of(record.seconds), present))
    return ahead | newest


def transit_seconds(site: Site, interval: float) -> float:
    """How long a sample may be on its way before it is missed."""
    agent = site.config.agent
    return (agent.ship_interval or min(agent.ship_spread, interval / 2)) + min(interval, agent.timeout) + 2
