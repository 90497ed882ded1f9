"""The node's work done once, for `sample` and `ship`."""

import queue
import time
from collections.abc import Iterable
from contextlib import suppress

from collector.config.site import Site
from collector.node.jobs import NodeJobs
from collector.node.outbox import Outbox
from collector.node.plan import Plan
from collector.node.shipper import Shipper
from collector.node.slot import Outcome, Slot
from collector.node.sources import Node
from collector.node.tally import Tally
from spool.errors import JobspoolError
from spool.records.record import Record
from spool.report import Report


def node_of(site: Site) -> Node:
    job_file = site.config.agent.job_file
    return Node(site.cluster, site.node, NodeJobs(site.path(job_file) if job_file else None), site=site)


def sample_once(site: Site, plans: dict[str, Plan]) -> tuple[list[Record], Report]:
    node, mark = node_of(site), int(time.time())
    node.jobs.refresh()
    inbox: queue.SimpleQueue[Outcome] = queue.SimpleQueue()
    slots = {name: Slot(plan, node, inbox.put) for name, plan in plans.items()}
    outcomes = {}
    for slot in slots.values():
        slot.start(mark)
    while deadlines := [slot.deadline for slot in slots.values() if slot.deadline]:
        with suppress(queue.Empty):
            outcome = inbox.get(timeout=max(min(deadlines) - time.monotonic(), 0))
            if slots[outcome.name].accept(outcome):
                outcomes[outcome.name] = outcome
        outcomes |= {late.name: late for slot in slots.values() if (late := slot.overdue())}
    for slot in slots.values():
        slot.close(wait_seconds=1)
    tally = Tally(node)
    records = list(tally.records(outcomes[name] for name in plans))
    return records, Report(problems=[problem for result in tally.close_period([]) for problem in result.problems])


def ship_once(site: Site, records: Iterable[Record] = ()) -> Report:
    """Put the records in the outbox, ship all of it, and hold what stays to the cap."""
    config = site.config.agent
    outbox = Outbox(site.store, site.cluster, site.node, float("inf"))
    outbox.write(records)
    if outbox.problem:
        raise JobspoolError("the sample is lost")
    shipper = Shipper(site)
    shipper.start()
    report = shipper.report(config.timeout, wait=True)
    Outbox(site.store, site.cluster, site.node, config.outbox_cap).write([])
    return report
