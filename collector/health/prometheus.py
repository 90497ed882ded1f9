"""The status in Prometheus's text format. `conf/jobspool-rules.yml` has alerts on it."""

import time
from collections.abc import Iterable
from pathlib import Path

from prometheus_client import CollectorRegistry, Gauge, generate_latest

from collector.config.site import Site
from collector.health.evidence import CLOCK_OFF
from collector.health.nodes import DOWN
from collector.health.status import FAILED, Status
from spool.durable import write_file


def exposition(status: Status) -> bytes:
    registry = CollectorRegistry()

    def gauge(name: str, about: str, values: Iterable[tuple[str, float]] | float, label: str = "") -> None:
        metric = Gauge(f"jobspool_{name}", about, ["cluster", *filter(None, [label])], registry=registry)
        for key, value in [("", values)] if isinstance(values, int | float) else values:
            metric.labels(status.cluster, *([key] if label else [])).set(value)

    sources, nodes = status.sources.items(), status.nodes
    failed = {row.item for row in status.rows if row.state == FAILED}
    successes = ((name, source.last_success.timestamp()) for name, source in sources if source.last_success)
    counts = {"reporting": nodes.reporting, "silent": nodes.silent, "down": nodes.troubled.get(DOWN, ())}
    gauge("status_timestamp_seconds", "When these figures were taken.", status.now)
    gauge(
        "source_up",
        "Whether the source ran lately, and worked.",
        ((n, n not in failed) for n in status.sources.keys() | failed),
        "source",
    )
    gauge("source_last_success_timestamp_seconds", "When the source last worked.", successes, "source")
    gauge("spool_files", "Files that wait to be sealed.", status.spool_files)
    gauge("spool_overdue_files", "Files that should have been sealed by now.", status.overdue_files)
    gauge("rejected_pieces", "Pieces of input that are kept in rejected/.", status.rejected)
    gauge("nodes", "Nodes by whether they send samples.", ((state, len(n)) for state, n in counts.items()), "state")
    gauge("nodes_with_wrong_clock", "Nodes whose clock is off.", len(nodes.troubled.get(CLOCK_OFF, ())))
    return generate_latest(registry)


def write_textfile(site: Site, path: Path) -> None:
    """It names no user, so anyone may read it."""
    write_file(path, exposition(Status(site, time.time())), 0o644)
