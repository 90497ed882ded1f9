"""The `nodes` record: the state and capacity of all of Slurm's nodes. An absent field is unknown."""

from spool.records.base import Attributes, Instant, RecordStruct, Uint


class NodeGroup(RecordStruct):
    """Nodes for which all of these fields are equal. Capacities are those of one node."""

    #: Host ranges, as in `c[1-4]`.
    names: list[str] = []
    states: list[str] = []
    #: Why the nodes are drained or down, who said so, and when.
    reason: str | None = None
    reason_user: str | None = None
    reason_time: Instant | None = None
    cpus: Uint | None = None
    threads_per_core: Uint | None = None
    memory_kb: Uint | None = None
    #: As Slurm writes it: `gpu:a100:2(S:0),shard:a100:8(S:0)`.
    gres: str | None = None


class Nodes(Attributes):
    groups: list[NodeGroup] = []
