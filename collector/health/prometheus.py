"""The status as metrics in Prometheus's text format. `conf/jobspool-rules.yml` has example alerts for them."""

import time
from collections.abc import Mapping
from pathlib import Path

from prometheus_client import CollectorRegistry, Gauge, generate_latest

from collector.config.site import Site
from collector.health.nodes import NodeProblem
from collector.health.status import FAILED, Status
from spool.durable import write_file


def exposition(status: Status) -> bytes:
    """Return the metrics as text. Every metric has the label `cluster`."""
    registry = CollectorRegistry()

    def gauge(name: str, description: str, value: float) -> None:
        Gauge(f"jobspool_{name}", description, ["cluster"], registry=registry).labels(status.cluster).set(value)

    def labelled_gauge(name: str, description: str, label: str, values: Mapping[str, float]) -> None:
        metric = Gauge(f"jobspool_{name}", description, ["cluster", label], registry=registry)
        for label_value, value in values.items():
            metric.labels(status.cluster, label_value).set(value)

    failed = {row.item for row in status.rows if row.state == FAILED}
    is_up = {name: name not in failed for name in status.sources.keys() | failed}
    last_successes = {
        name: source.last_success.timestamp() for name, source in status.sources.items() if source.last_success
    }
    nodes = status.nodes
    node_counts = {
        "reporting": len(nodes.reporting),
        "silent": len(nodes.silent),
        "down": len(nodes.with_problem(NodeProblem.DOWN)),
    }
    wrong_clocks = len(nodes.with_problem(NodeProblem.CLOCK_WRONG))
    gauge("status_timestamp_seconds", "When these metrics were collected.", status.now)
    labelled_gauge("source_up", "Whether the source ran recently and succeeded.", "source", is_up)
    labelled_gauge("source_last_success_timestamp_seconds", "When the source last succeeded.", "source", last_successes)
    gauge("spool_files", "Files in the spool that are waiting to be sealed.", status.spool_files)
    gauge("spool_overdue_files", "Files that should have been sealed by now.", status.overdue_files)
    gauge("rejected_pieces", "Pieces of invalid input that are kept in rejected/.", status.rejected)
    labelled_gauge("nodes", "Nodes, by whether they send samples.", "state", node_counts)
    gauge("nodes_with_wrong_clock", "Nodes whose clock is wrong.", wrong_clocks)
    return generate_latest(registry)


def write_textfile(site: Site, path: Path) -> None:
    """Write the metrics to a file. It contains no user names, so everyone may read it."""
    write_file(path, exposition(Status(site, time.time())), 0o644)
