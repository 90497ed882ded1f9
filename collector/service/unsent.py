"""What `prune` must leave, as others have not had it."""

from collector.config.site import Site
from collector.export import targets
from collector.publish.progress import unpublished
from spool.archive.prune import Needed


def unsent(site: Site) -> Needed:
    by_target, by_publisher = targets.unsent(site), unpublished(site)
    return lambda cluster, hour, kind: by_target(cluster, hour, kind) or by_publisher(cluster, hour, kind)
