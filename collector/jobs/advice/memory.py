"""Advice on a job's memory."""

import math
from collections.abc import Sequence

from collector.formatting import size
from collector.hardware.kills import is_of_some_numa_nodes, is_shared_limit, oom_scope
from collector.jobs.advice.wording import SITE_FAULT, Advice, request_words
from collector.jobs.efficiency import EfficiencyCalculator
from collector.jobs.figures import ACCOUNTING, SAMPLES, Measured, coverage_of, value_of
from collector.jobs.job_figures import ENOUGH_COVERAGE
from collector.jobs.stats import JobStats
from spool.records.hardware import Hardware

#: A memory request is excessive if it is this many times the peak, and also this much more than the peak.
_EXCESS_FACTOR = 3
_EXCESS_KB = 512 << 10
MEMORY_MARGIN = 1.25
#: A job that used this share of a resource needs more of it.
NEARLY_ALL = 0.9
#: A size to request needs this much of the run to be measured.
_COVERAGE_FOR_A_SIZE = 0.9
MIN_REQUEST_KB = 100 << 10


def out_of_memory_advice(calculator: EfficiencyCalculator, job: JobStats, oom_kills: list[Hardware]) -> Advice | None:
    """Say whose memory ran out. Slurm's state OUT_OF_MEMORY is the same for the job's limit and for the node's."""
    run = calculator.run
    # Each scope comes with a node on which it was seen. A limit on all of a node's jobs counts as the node's.
    scopes = {"node" if is_shared_limit(fault) else oom_scope(fault): fault.node for fault in oom_kills}
    for node in calculator.nodes:
        if node.cgroup and node.cgroup.oom_kills:
            limit_ooms = node.cgroup.limit_ooms
            scopes[None if limit_ooms is None else "limit" if limit_ooms else "node"] = node.name
    if not (scopes or run.out_of_memory):
        return None
    victim = "the job" if run.state == "OUT_OF_MEMORY" or run.source != "slurm" else "a step or process of the job"
    amounts = ""
    if job.requested_memory_kb:
        amounts = f" Allocated: {size(job.requested_memory_kb)}."
        if peak_kb := max(job.peak_memory_kb or 0, value_of(calculator.accounted_memory) or 0):
            amounts += f" Highest measured use: {size(peak_kb)}."
    if "node" in scopes and "limit" not in scopes:
        if any(map(is_of_some_numa_nodes, oom_kills)):
            text = f"The NUMA nodes that it was bound to ran out of memory, and the kernel killed {victim}.{amounts}"
            return Advice("node_out_of_memory", f"{text} Check --mem-bind and numactl. More --mem may not help.")
        text = f"The whole node {scopes['node']} ran out of memory, and the kernel killed {victim}.{amounts}"
        if (job.memory_efficiency or 0) >= NEARLY_ALL:  # its limit is about all of the node, or is not enforced
            return Advice("out_of_memory", f"{text} {request_words(run).more_memory}.")
        text += f" The job's own limit was not the cause. {SITE_FAULT} Tell the site's support."
        return Advice("node_out_of_memory", text)
    more = request_words(run).more_memory
    if "limit" in scopes:
        return Advice(
            "out_of_memory", f"{victim.capitalize()} reached its memory limit and was killed.{amounts} {more}."
        )
    text = f"{victim.capitalize()} was killed for lack of memory.{amounts}"
    if run.out_of_memory and (job.memory_efficiency is None or job.memory_efficiency >= 0.5):
        return Advice("out_of_memory", f"{text} {more}.")
    cause = "The records do not say whether it reached its own limit or the node ran out."
    return Advice("out_of_memory", f"{text} {cause} If its use can grow quickly, {more[0].lower()}{more[1:]}.")


def _peak_is_reliable(calculator: EfficiencyCalculator, job: JobStats) -> bool:
    nodes = calculator.nodes
    if job.memory_source == ACCOUNTING:
        return not calculator.run.accounting.peak_is_partial and (len(nodes) < 2 or job.source != "slurm")
    is_covered = (isinstance(node.memory, Measured) and node.memory.coverage >= ENOUGH_COVERAGE for node in nodes)
    return calculator.has_enough_readings and all(is_covered)


def highest_peak_of_a_node_kb(calculator: EfficiencyCalculator) -> int:
    """Return the most that any source saw on one node. Each source can miss what another sees."""
    peaks = [0]
    for node in calculator.nodes:
        if node.processes:
            peaks.append(node.processes.peak_memory_kb)
        if node.cgroup:
            peaks += [node.cgroup.peak_memory_kb, node.cgroup.peak_with_swap_kb]
    if isinstance(calculator.accounted_memory, Measured):
        accounting = calculator.run.accounting
        peaks.append(accounting.fullest_node_kb or accounting.peak_memory_kb or 0)
    return max(peaks)


def needed_memory_kb(calculator: EfficiencyCalculator, job: JobStats, similar: Sequence[JobStats]) -> float | None:
    """Return the memory to request for each node, with a margin. None if the peak may have been missed."""
    peak_kb = highest_peak_of_a_node_kb(calculator)
    has_accounting = isinstance(calculator.accounted_memory, Measured)
    is_covered = has_accounting or all(coverage_of(node.memory) >= _COVERAGE_FOR_A_SIZE for node in calculator.nodes)
    if not (peak_kb and is_covered and _peak_is_reliable(calculator, job)):
        return None
    # The rows of other runs have only totals, so they are assumed to be spread over their nodes as this run was.
    share_of_fullest_node = min(peak_kb / (job.peak_memory_kb or peak_kb), 1)
    totals_kb = [max(row.peak_memory_kb or 0, row.accounted_memory_kb or 0) for row in similar]
    totals_kb += [row.requested_memory_kb or 0 for row in similar if row.state == "OUT_OF_MEMORY"]
    peak_of_others_kb = max(totals_kb, default=0) * share_of_fullest_node
    return max(max(peak_kb, peak_of_others_kb) * MEMORY_MARGIN, MIN_REQUEST_KB)


def requested_memory_of_a_node_kb(calculator: EfficiencyCalculator, job: JobStats) -> float | None:
    run = calculator.run
    if not job.requested_memory_kb:
        return None
    node_count = max(len(calculator.nodes), 1) if run.source == "slurm" else 1
    return min(job.requested_memory_kb, run.requested.memory_kb or math.inf) / node_count


def excess_memory_advice(calculator: EfficiencyCalculator, job: JobStats, similar: Sequence[JobStats]) -> Advice | None:
    """Compare the request with the highest peak of any node, because Slurm's `--mem` is per node."""
    run = calculator.run
    requested_kb = requested_memory_of_a_node_kb(calculator, job)
    if not requested_kb or not _peak_is_reliable(calculator, job):
        return None
    peak_kb = highest_peak_of_a_node_kb(calculator)
    if not peak_kb or requested_kb < max(_EXCESS_FACTOR * peak_kb, peak_kb + _EXCESS_KB):
        return None
    per_node = " per node" if run.source == "slurm" and len(calculator.nodes) > 1 else ""
    factor = f"{requested_kb / peak_kb:.0f}" if requested_kb < 100 * peak_kb else "over 100"
    text = f"The job requested {size(requested_kb)} of memory{per_node}, {factor} times its peak of {size(peak_kb)}."
    if not job.end_time:
        return Advice("excess_memory", f"{text} It has not ended, and may need more later.")
    if job.outcome != "succeeded":
        return Advice("excess_memory", f"{text} It may not have finished, and a complete run may need more.")
    needed_kb = needed_memory_kb(calculator, job, similar)
    if needed_kb is None:
        return Advice("excess_memory", f"{text} Part of its run was not measured, and may have needed more.")
    if needed_kb >= requested_kb:
        return Advice("excess_memory", f"{text} Another recent run of the same name needed that much.")
    text += f" {request_words(run).memory.format(request_size(needed_kb))}."
    if job.memory_source == SAMPLES and not isinstance(calculator.accounted_memory, Measured):
        text += f" {_shared_memory_caution(calculator)}"
    return Advice("excess_memory", text)


def _shared_memory_caution(calculator: EfficiencyCalculator) -> str:
    """Say what a size leaves out if samples stand in for some or all of the cgroups."""
    if calculator.memory_uses_cgroups:
        return "Shared memory and files in /dev/shm were measured only in part. Add any that were missed."
    return "Add any shared memory and files in /dev/shm, which the samples do not show."


def request_size(kb: float) -> str:
    """Return a size for `--mem`, which takes no fractions. It is rounded up, to whole GiB from 4 GiB on."""
    megabytes = math.ceil(kb / 1024)
    return f"{math.ceil(megabytes / 1024)}G" if megabytes >= 4096 else f"{megabytes}M"
