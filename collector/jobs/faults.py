"""The hardware faults on an attempt's nodes and GPUs while it ran."""

from collections import defaultdict
from dataclasses import replace

from collector.archive.reader import RecordReader
from collector.hardware.kills import killed_pid
from collector.hardware.timing import ROUNDING_SECONDS, is_during_run
from collector.jobs.efficiency import EfficiencyCalculator
from collector.jobs.figures import SAMPLES
from collector.jobs.runs import JobAttempt
from collector.times import MAX_CLOCK_OFFSET_SECONDS
from spool.query import Query
from spool.records.hardware import Hardware
from spool.records.hosts import canonical_names, same_host
from spool.records.sonar import SampleAttributes, SysinfoAttributes, SysinfoGpuCard
from spool.records.times import DAY, HOUR


def _bus(address: str) -> str:
    """Return a PCI address in one form. The kernel writes `0000:3b:00`, and NVIDIA's library `00000000:3B:00.0`."""
    return address.lower().partition(".")[0].lstrip("0")


def _margins_for_kills(run: JobAttempt, sampling_seconds: float) -> tuple[float, float]:
    """Return how long before an attempt's start and after its end a kill of its processes can be dated."""
    if run.source == SAMPLES:  # its times are those of its first and its last sample
        return sampling_seconds + MAX_CLOCK_OFFSET_SECONDS, sampling_seconds + MAX_CLOCK_OFFSET_SECONDS
    # The log does not say which attempt a kill belongs to, so the margin towards another attempt is the least.
    has_previous, has_next = (run.attempt or 1) > 1, run.outcome == "requeued"
    return 0 if has_previous else MAX_CLOCK_OFFSET_SECONDS, ROUNDING_SECONDS if has_next else MAX_CLOCK_OFFSET_SECONDS


def faults_of(reader: RecordReader, calculator: EfficiencyCalculator) -> list[Hardware]:
    """Return the attempt's faults in time order, except those of another job or of a GPU that it did not have."""
    run, nodes = calculator.run, frozenset((*calculator.hosts, *calculator.timelines))
    start, end = calculator.span.start, calculator.span.end
    if start is None or not nodes:
        return []
    before_seconds, after_seconds = _margins_for_kills(run, calculator.sampling_interval(reader.config.agent.interval))
    clusters = reader.config.all_cluster_names(run.cluster)
    query = Query(
        clusters=clusters,
        nodes=nodes,
        start=max(start - before_seconds, 0),
        end=end + after_seconds,
        skip_other_nodes_directories=True,
    )
    nearby = [fault for fault in reader.records(query, Hardware) if fault.job_id in (None, run.job_id)]
    faults = [
        fault
        for fault in nearby
        if is_during_run(fault.time.timestamp(), start, end) or killed_own_process(reader, calculator, fault)
    ]
    gpu_nodes = frozenset(fault.node for fault in faults if fault.kind == "xid")
    query = replace(query, nodes=gpu_nodes, start=max(query.start - 2 * DAY, 0))
    cards = {info.node: info.cards for info in reader.records(query, SysinfoAttributes)} if gpu_nodes else {}
    hooks = run.lifecycle.hooks if run.lifecycle else []
    sampled = list(calculator.usage.processes.by_node)
    names = canonical_names([*gpu_nodes, *cards, *sampled, *(hook.node for hook in hooks)])
    others = _gpus_of_others(calculator, cards, names)
    ours = (f for f in faults if f.kind != "xid" or (names[f.node], _bus(f.component or "")) not in others)
    return sorted(ours, key=lambda fault: fault.time)


def killed_own_process(reader: RecordReader, calculator: EfficiencyCalculator, fault: Hardware) -> bool:
    """Return whether the fault ended a process of the attempt, according to the log or to the sampled process IDs."""
    pid = killed_pid(fault)
    if fault.job_id:
        return fault.job_id == calculator.run.job_id and (fault.kind == "oom" or pid is not None)
    on_node = [usage for node, usage in calculator.usage.processes.by_node.items() if same_host(node, fault.node)]
    if not (pid and on_node):
        return False
    run, time = calculator.run, fault.time.timestamp()
    if time < calculator.span.since - MAX_CLOCK_OFFSET_SECONDS:  # if the attempt had this ID later, it was reused
        return False
    # Summaries have no process IDs, so this is the one question that needs the samples themselves.
    query = Query(
        clusters=reader.config.all_cluster_names(run.cluster),
        nodes=frozenset({fault.node}),
        job=run.job_id,
        start=max(on_node[0].first - 1, time - DAY),
        end=min(on_node[0].last + 1, time + HOUR),
        skip_other_nodes_directories=True,
    )
    entries = (job for sample in reader.records(query, SampleAttributes) for job in sample.jobs)
    return any(process.pid == pid for job in entries if str(job.job) == run.job_id for process in job.processes)


def _gpus_of_others(
    calculator: EfficiencyCalculator, cards: dict[str, list[SysinfoGpuCard]], names: dict[str, str]
) -> set[tuple[str, str]]:
    """Return the node and PCI bus of each GPU that was not allocated to the attempt.

    The allocation is known from the prolog's record, or else from the samples if they show all of the attempt's GPUs.
    """
    run = calculator.run
    on_nodes = {node: usage.gpus for node, usage in calculator.usage.processes.by_node.items() if usage.gpus}
    allocated: dict[str, set[int]] = defaultdict(set)
    for hook in run.lifecycle.hooks if run.lifecycle else ():
        allocated[names[hook.node]].update(hook.gpus or ())
    used: dict[str, set[str | int]] = defaultdict(set)
    for name, gpus in on_nodes.items():
        used[names[name]].update(gpus.card_indexes, gpus.devices)
    expected_count = run.allocated.gpus or int(run.allocated.has_gpus)
    all_seen = run.allocated.cpus and sum(len(gpus.devices) for gpus in on_nodes.values()) >= expected_count
    others = set()
    for name, node_cards in cards.items():
        node = names[name]
        for card in node_cards:
            is_ours = card.index in allocated[node] or not used[node].isdisjoint({card.uuid, card.index})
            if (allocated[node] or all_seen) and not is_ours:
                others.add((node, _bus(card.address)))
    return others
