"""The data that `prune` must keep, because an export target or a publisher has not received it yet."""

from collector.config.site import Site
from collector.export import targets
from collector.publish.progress import unpublished
from spool.archive.prune import IsNeeded


def unsent(site: Site) -> IsNeeded:
    """Return a function that says whether the records of a cluster, hour and type still have to be sent."""
    is_unexported = targets.unsent(site)
    is_unpublished = unpublished(site)
    return lambda cluster, hour, kind: is_unexported(cluster, hour, kind) or is_unpublished(cluster, hour, kind)
