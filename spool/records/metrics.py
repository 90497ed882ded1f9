"""The `metrics` record: one sampler's metric set. A metric that could not be read is absent."""

from spool.records.base import NodeAttributes, Uint


class Metrics(NodeAttributes):
    sampler: str | None = None
    #: Every job on the node.
    jobs: list[Uint] = []
    #: A metric of one device is called `metric#device`.
    values: dict[str, int | float | str] = {}
    units: dict[str, str] = {}
    #: The metrics that only increase, until a reboot.
    counters: list[str] = []
