"""The record types by name."""

from collections.abc import Iterable

from spool.records.base import Attributes
from spool.records.cgroup import Cgroups
from spool.records.event import Event
from spool.records.gpu import Gpus
from spool.records.hardware import Hardware
from spool.records.heartbeat import Heartbeat
from spool.records.hook import Hook
from spool.records.lifecycle import Lifecycle
from spool.records.metrics import Metrics
from spool.records.nodes import Nodes
from spool.records.notice import Mail, Notice
from spool.records.queue import Queue
from spool.records.sensor import Sensor
from spool.records.sonar import ClusterAttributes, JobsAttributes, SampleAttributes, SysinfoAttributes
from spool.records.usage import Usage

#: The type of envelopes that carry `errors` and no `data`.
ERROR = "error"

MODELS: dict[str, type[Attributes]] = {
    "sample": SampleAttributes,
    "sysinfo": SysinfoAttributes,
    "jobs": JobsAttributes,
    "cluster": ClusterAttributes,
    "heartbeat": Heartbeat,
    "metrics": Metrics,
    "hook": Hook,
    "event": Event,
    "lifecycle": Lifecycle,
    "queue": Queue,
    "hardware": Hardware,
    "sensor": Sensor,
    "cgroup": Cgroups,
    "gpu": Gpus,
    "nodes": Nodes,
    "usage": Usage,
    "mail": Mail,
    "notice": Notice,
}
KIND_OF_MODEL = {model: kind for kind, model in MODELS.items()}

#: The types that release 0.1 did not know. An archive may hold foreign records with these names: see `foreign.py`.
ADDED_KINDS = frozenset({"cgroup", "gpu", "nodes", "usage", "mail", "notice"})

#: Sonar's other spellings of a type.
ALIASES = {"job": "jobs", "slurm_jobs": "jobs"}

#: A record of these types is invalid without a node.
KINDS_REQUIRING_NODE = frozenset({"sample", "sysinfo"})


def kinds_named(texts: Iterable[str]) -> tuple[str, ...]:
    """Return the types in some comma-separated lists, with aliases resolved."""
    return tuple(ALIASES.get(kind, kind) for text in texts for kind in text.split(","))
