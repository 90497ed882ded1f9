"""The config, the options and the machine together: where the files are, and what things are called."""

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
    config: Config
    config_path: Path | None
    root: Path
    environ: Mapping[str, str]
    cluster_option: str | None = None
    node_option: str | None = None
    zone_option: str | None = None

    @classmethod
    def find(
        cls, root: Path | None, config_path: Path | None, cluster: str | None, environ: Mapping[str, str] = os.environ
    ) -> Self:
        """An option comes before the environment, and that before the config."""
        if config_path is None and environ.get("JOBSPOOL_CONFIG"):
            config_path = Path(environ["JOBSPOOL_CONFIG"])
        if config_path is None and SYSTEM_CONFIG.exists():
            config_path = SYSTEM_CONFIG
        config = load(config_path) if config_path else Config()
        if root is None and environ.get("JOBSPOOL_ROOT"):
            root = Path(environ["JOBSPOOL_ROOT"])
        if root is None and config.root:
            root = _from_config(config.root, config_path)
        if root is None:
            root = Path(environ.get("XDG_STATE_HOME") or Path.home() / ".local/state", "jobspool")
        return cls(config, config_path, Path(os.path.abspath(root)), environ, cluster)

    def reloaded(self) -> Self:
        """With the config file as it is now. Raises UsageError if it is bad, or changes what cannot change."""
        new = replace(self, config=load(self.config_path)) if self.config_path else self
        for key in ("root", "cluster", "node", "folders"):
            if getattr(new.config, key) != getattr(self.config, key):
                raise UsageError(f"{self.config_path}: a change of `{key}` needs a restart")
        return new

    def path(self, text: str) -> Path:
        """A path of the config's. A relative one starts at the config file's directory."""
        return _from_config(text, self.config_path)

    @cached_property
    def store(self) -> Store:
        moved = {role: self.path(path) for role, path in msgspec.structs.asdict(self.config.folders).items() if path}
        limits = self.config.limits
        return Store.at(self.root, moved, Limits(int(limits.record_size), limits.nesting, int(limits.pass_size)))

    @cached_property
    def node(self) -> str:
        name = self.node_option or self.config.node or self._host
        if not CLUSTER.fullmatch(name):
            raise UsageError(f"the node's name is {name!r}, expected {NAME_RULE}")
        return name

    @property
    def _host(self) -> str:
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
        """The name that new records get. It must never waver, so doubt is an error and not a fallback."""
        name = self.cluster_option or self.config.cluster or (self._slurm_name() if self.has_slurm else self._host)
        if not CLUSTER.fullmatch(name):
            raise UsageError(f"the cluster's name is {name!r}, expected {NAME_RULE}")
        return name

    @property
    def reading_cluster(self) -> str:
        """For readers, which need the name only to show spooled records that have none."""
        try:
            return self.cluster
        except JobspoolError:
            return "unknown"

    def _slurm_name(self) -> str:
        cure = "set `cluster` in the config, or give --cluster"
        try:
            name = cluster_name(self.slurm_config) if self.slurm_config else None
        except OSError as error:
            raise UsageError(f"the cluster's name is not known ({explain(error)}); {cure}") from None
        if name is None:
            raise UsageError(f"no ClusterName was found in {self.slurm_config or 'a Slurm config'}; {cure}")
        return name


def _from_config(text: str, config_path: Path | None) -> Path:
    return Path(os.path.abspath((config_path.parent if config_path else Path()) / os.path.expanduser(text)))
