"""Choosing the cluster for the rows of dumps, so that one job is not archived under two names."""

import logging
from contextlib import suppress
from functools import cached_property

from collector.archive.reader import Archive
from collector.config.site import Site
from slurm.dumps.rows import DumpError
from slurm.site import cluster_name
from spool.query import Query
from spool.records.names import CLUSTER, NAME_RULE

log = logging.getLogger(__name__)

_JOB_KINDS = frozenset({"event", "jobs", "lifecycle"})


class ClusterChooser:
    """Chooses the clusters of one import."""

    def __init__(self, site: Site, archive: Archive) -> None:
        self._site = site
        self._archive = archive
        self._own_names = site.config.all_cluster_names(site.cluster) | {_name_in_slurm(site)}
        self._is_named_after_host = not (site.cluster_option or site.config.cluster or site.has_slurm)
        #: The name in the dumps that --cluster replaces.
        self._replaced_name = ""
        #: The clusters that have been chosen so far.
        self.chosen: set[str] = set()

    def choose(self, name: str) -> str:
        """Return the archive's name for the cluster that a row names, or for a row that names none.

        Raises ValueError if the row cannot be imported, and DumpError if the dump cannot.
        """
        site = self._site
        if site.cluster_option:
            self._replaced_name = self._replaced_name or name
            if name and name != self._replaced_name:
                raise ValueError(
                    f"the dump has a second cluster, {name[:40]!r}, after {self._replaced_name[:40]!r}. "
                    "Import it without --cluster, or by itself"
                )
            cluster = site.cluster
        elif name:
            cluster = self._named_cluster(name)
        else:
            cluster = self._only_cluster() if self._is_named_after_host else site.cluster
        self.chosen.add(cluster)
        return cluster

    def _named_cluster(self, name: str) -> str:
        cluster = self._site.cluster if name in self._own_names else self._name_with_jobs(name)
        if not CLUSTER.fullmatch(cluster):
            raise ValueError(f"invalid cluster name {name[:40]!r}. Use --cluster with {NAME_RULE}")
        host = self._site.cluster if self._is_named_after_host else self._site.node
        if cluster not in (host, *self.chosen) and self._has_jobs(host) and not self._has_jobs(cluster):
            log.warning(
                "A dump names the new cluster %s, and the archive has jobs under this machine's name, %s. "
                "A job that is under both names counts twice. If they are one cluster, import with --cluster",
                cluster,
                host,
            )
        return cluster

    def _name_with_jobs(self, cluster: str) -> str:
        """Return the given name, unless the cluster's jobs are only under another of its names."""
        other_names = sorted(self._site.config.all_cluster_names(cluster) - {cluster})
        if not other_names or self._has_jobs(cluster):
            return cluster
        return next(filter(self._has_jobs, other_names), cluster)

    def _only_cluster(self) -> str:
        clusters = sorted(set(map(self._site.config.full_cluster_name, self._archived_clusters | self.chosen)))
        if len(clusters) > 1:
            raise DumpError(
                f"the dump names no cluster, and the archive has jobs of {', '.join(clusters)}. Use --cluster"
            )
        if clusters:
            return self._name_with_jobs(clusters[0])
        log.warning(
            "A dump names no cluster, so its jobs go under this machine's name, %s. Later dumps that name their "
            "cluster will not be merged with them. To avoid this, import with --cluster",
            self._site.cluster,
        )
        return self._site.cluster

    @cached_property
    def _archived_clusters(self) -> set[str]:
        """The clusters that had jobs before this import."""
        spooled = self._archive.spooled(lambda _, hint: hint is None or hint.may_hold(_JOB_KINDS))
        names = {record.cluster for record in spooled if record.kind in _JOB_KINDS}
        names.update(filter(self._has_jobs, self._archive.sealed_clusters()))
        return names

    def _has_jobs(self, cluster: str) -> bool:
        query = Query(kinds=_JOB_KINDS, clusters=frozenset({cluster}))
        return cluster in self.chosen or any(self._archive.stored(query, newest_hour_first=True))


def _name_in_slurm(site: Site) -> str | None:
    """Return Slurm's name for this cluster. The config may give it another."""
    with suppress(OSError):
        return cluster_name(site.slurm_config) if site.slurm_config else None
    return None
