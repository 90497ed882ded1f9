"""The settings that result from the config, the options and this machine: directories, names and time zone."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import tzinfo
from functools import cached_property
from pathlib import Path
from typing import Self

import msgspec

from collector.config.load import load
from collector.config.schema import Config
from collector.times import parse_zone
from slurm.site import cluster_name, find_config
from spool.errors import JobspoolError, UsageError, explain
from spool.records.names import CLUSTER, NAME_RULE
from spool.store import Limits, Store

SYSTEM_CONFIG = Path("/etc/jobspool/jobspool.toml")


@dataclass(frozen=True)
class Site:
    """One installation of jobspool, as this machine sees it."""

    config: Config
    config_path: Path | None
    root: Path
    environ: Mapping[str, str]
    cluster_option: str | None = None
    node_option: str | None = None
    zone_option: str | None = None
    #: Whether --root or JOBSPOOL_ROOT named the root.
    is_root_explicit: bool = False

    @classmethod
    def find(
        cls, root: Path | None, config_path: Path | None, cluster: str | None, environ: Mapping[str, str] = os.environ
    ) -> Self:
        """Load the site. An option overrides an environment variable, and both override the config."""
        if config_path is None and environ.get("JOBSPOOL_CONFIG"):
            config_path = Path(environ["JOBSPOOL_CONFIG"])
        if config_path is None and SYSTEM_CONFIG.exists():
            config_path = SYSTEM_CONFIG
        config = load(config_path) if config_path else Config()
        if root is None and environ.get("JOBSPOOL_ROOT"):
            root = Path(environ["JOBSPOOL_ROOT"])
        is_root_explicit = root is not None
        if root is None and config.root:
            root = _absolute_path(config.root, config_path)
        if root is None:
            root = Path(environ.get("XDG_STATE_HOME") or Path.home() / ".local/state", "jobspool")
        return cls(
            config, config_path, Path(os.path.abspath(root)), environ, cluster, is_root_explicit=is_root_explicit
        )

    def reloaded(self) -> Self:
        """Read the config file again. Raises UsageError if it is invalid, or has a change that needs a restart."""
        new = replace(self, config=load(self.config_path)) if self.config_path else self
        for key in ("root", "cluster", "node", "folders"):
            if getattr(new.config, key) != getattr(self.config, key):
                raise UsageError(f"{self.config_path}: `{key}` has changed. Restart the service to apply this change")
        if new.cluster != self.cluster:  # it can come from Slurm's config, or from the host name
            raise UsageError(
                f"The cluster name would change from {self.cluster} to {new.cluster}. Set `cluster` in the config, "
                "and restart the service"
            )
        return new

    def path(self, text: str) -> Path:
        """Return a path from the config as an absolute path. A relative one starts at the config file's directory."""
        return _absolute_path(text, self.config_path)

    @cached_property
    def store(self) -> Store:
        moved = {role: self.path(path) for role, path in msgspec.structs.asdict(self.config.folders).items() if path}
        limits = self.config.limits
        return Store.at(self.root, moved, Limits(int(limits.record_size), limits.nesting, int(limits.pass_size)))

    @cached_property
    def node(self) -> str:
        name = self.node_option or self.config.node or self._host_name
        if not CLUSTER.fullmatch(name):
            raise UsageError(f"Invalid node name {name!r}. Use {NAME_RULE}")
        return name

    @property
    def _host_name(self) -> str:
        return re.sub(r"^[^A-Za-z0-9]+|[^A-Za-z0-9._-]", "", os.uname().nodename) or "localhost"

    @cached_property
    def zone(self) -> tzinfo | None:
        """The time zone in which times are shown and read. None is this machine's."""
        try:
            return parse_zone(self.config.timezone if self.zone_option is None else self.zone_option)
        except ValueError as error:
            source = f"{self.config_path}: timezone" if self.zone_option is None else "--tz"
            raise UsageError(f"{source}: {error}") from None

    @cached_property
    def slurm_config(self) -> Path | None:
        return None if self.config.slurm.enabled is False else find_config(self.environ)

    @property
    def has_slurm(self) -> bool:
        return self.config.slurm.enabled is True or self.slurm_config is not None

    @cached_property
    def cluster(self) -> str:
        """The cluster name for new records. Raises UsageError.

        The name must be the same in every run. So the host name is not used if Slurm's name cannot be read.
        """
        name = self.cluster_option or self.config.cluster
        if not name:
            name = self._slurm_cluster_name() if self.has_slurm else self._host_name
        if not CLUSTER.fullmatch(name):
            raise UsageError(f"Invalid cluster name {name!r}. Use {NAME_RULE}")
        return name

    @property
    def reading_cluster(self) -> str:
        """The cluster name, or "unknown". Readers need it only for spooled records that name no cluster."""
        try:
            return self.cluster
        except JobspoolError:
            return "unknown"

    def _slurm_cluster_name(self) -> str:
        advice = "Set `cluster` in the config, or use --cluster"
        try:
            name = cluster_name(self.slurm_config) if self.slurm_config else None
        except OSError as error:
            raise UsageError(f"Cannot find the cluster name ({explain(error)}). {advice}") from None
        if name is None:
            raise UsageError(f"No ClusterName found in {self.slurm_config or 'a Slurm config'}. {advice}")
        return name


def _absolute_path(text: str, config_path: Path | None) -> Path:
    return Path(os.path.abspath((config_path.parent if config_path else Path()) / os.path.expanduser(text)))
