"""Sampling and shipping once, without an agent, for the `sample` and `ship` commands."""

import math
import queue
import time
from collections.abc import Iterable
from contextlib import suppress

from collector.config.site import Site
from collector.node.jobs import NodeJobs
from collector.node.outbox import Outbox
from collector.node.plan import SamplerPlan
from collector.node.record_samplers import NodeContext
from collector.node.results import SamplerStats
from collector.node.runner import SampleResult, SamplerRunner
from collector.node.shipper import Shipper
from spool.errors import JobspoolError
from spool.records.record import Record
from spool.report import Report


def make_node_context(site: Site) -> NodeContext:
    job_file = site.config.agent.job_file
    jobs = NodeJobs(site.path(job_file) if job_file else None)
    return NodeContext(site.cluster, site.node, jobs, site=site)


def sample_once(site: Site, plans: dict[str, SamplerPlan]) -> tuple[list[Record], Report]:
    """Run all samplers once, in parallel. Return their records, and a report of their errors."""
    node, sample_time = make_node_context(site), int(time.time())
    node.jobs.refresh()
    inbox: queue.SimpleQueue[SampleResult] = queue.SimpleQueue()
    runners = {name: SamplerRunner(plan, node, inbox.put) for name, plan in plans.items()}
    result_by_sampler = {}
    for runner in runners.values():
        runner.start(sample_time)
    while deadlines := [runner.deadline for runner in runners.values() if runner.deadline]:
        with suppress(queue.Empty):
            result = inbox.get(timeout=max(min(deadlines) - time.monotonic(), 0))
            if runners[result.sampler].accept(result):
                result_by_sampler[result.sampler] = result
        for name, runner in runners.items():
            if timed_out := runner.check_timeout():
                result_by_sampler[name] = timed_out
    for runner in runners.values():
        runner.close(wait_seconds=1)
    results = SamplerStats(node)
    records = list(results.to_records(result_by_sampler[name] for name in plans))
    problems = [problem for summary in results.finish_period([]) for problem in summary.problems]
    return records, Report(problems=problems)


def ship_once(site: Site, records: Iterable[Record] = ()) -> Report:
    """Write the records to the outbox and ship all its files. Then apply the size limit to the files that remain."""
    config = site.config.agent
    outbox = Outbox(site.store, site.cluster, site.node, cap_bytes=math.inf)
    outbox.write(records)
    if outbox.problem:
        raise JobspoolError("The sample was not saved, because the outbox cannot be written")
    shipper = Shipper(site)
    shipper.start()
    report = shipper.report(config.timeout, wait=True)
    Outbox(site.store, site.cluster, site.node, config.outbox_cap).write([])
    return report
