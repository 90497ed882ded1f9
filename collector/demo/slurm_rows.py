"""What Slurm would report about the generated jobs and nodes at a given time."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from collector.demo.attempt import SCRIPT_MEMORY_KB, SYSTEM_SHARE, Attempt, Task
from collector.demo.cluster import GPU_TYPE, KB_PER_GB, Node
from collector.demo.job import LOST, Exit, Job
from slurm.backend import NodeRow
from slurm.values import duration_text
from spool.records.event import PolledJob

_PRIORITY_OF_QOS = {"low": 100, "normal": 1000, "urgent": 10000}
#: How long an administrator takes to look at a node that is down.
_RESPONSE_SECONDS = 2400


def job_rows(attempts: Sequence[Attempt], time: int) -> Iterator[PolledJob]:
    """Yield the rows of these attempts and of their steps. All of them must have been submitted by this time."""
    partitions_with_first_in_line = set()
    for attempt in sorted(attempts, key=lambda attempt: attempt.start):
        if attempt.start <= time:
            yield from _started_rows(attempt, time)
        elif not attempt.array or attempt is attempt.array[-1]:  # an array's pending tasks share one row
            row = _pending_row(attempt, time)
            if row.reason is None:
                row.reason = "Priority" if row.partition in partitions_with_first_in_line else "Resources"
                partitions_with_first_in_line.add(row.partition)
            yield row


def _resources(job: Job, node_count: int, *, is_allocation: bool, is_step: bool = False) -> str:
    """Return a TRES list, sorted as sacct sorts it."""
    cpus, gpus = job.cpus * node_count, job.gpus * node_count
    items = [f"cpu={cpus}", f"mem={job.memory_gb * node_count * 1024}M", f"node={node_count}"]
    if not is_step:
        items.append(f"billing={cpus}")
    if gpus:
        items.append(f"gres/gpu={gpus}")
    if gpus and is_allocation:
        items.append(f"gres/gpu:{GPU_TYPE}={gpus}")
    return ",".join(sorted(items))


def _dependency(attempt: Attempt) -> str | None:
    return f"afterok:{attempt.depends_on.job_id}" if attempt.depends_on else None


def _submit_line(attempt: Attempt) -> str:
    job = attempt.job
    words = ["sbatch", f"--partition={job.partition}", f"--nodes={job.node_count}", f"--cpus-per-task={job.cpus}"]
    words += [f"--mem={job.memory_gb}G", f"--time={job.limit_hours}:00:00"]
    if job.gpus:
        words.append(f"--gres=gpu:{job.gpus}")
    if job.qos != "normal":
        words.append(f"--qos={job.qos}")
    if job.array:
        words.append(f"--array=0-{job.array.size - 1}%{job.array.limit}")
    if job.held_hours:
        words.append("--hold")
    if attempt.depends_on:
        words.append(f"--dependency={_dependency(attempt)}")
    return " ".join([*words, f"{job.name}.sh"])


def _submitted_row(attempt: Attempt) -> PolledJob:
    """Return a row with the fields that are known from the submission on."""
    job = attempt.job
    directory = f"/home/{job.user.name}/{job.name}"
    return PolledJob(
        job_id=attempt.job_id,
        submit=attempt.submit,
        state="PENDING",
        name=job.name,
        user=job.user.name,
        uid=job.user.uid,
        group=job.user.account,
        account=job.user.account,
        partition=job.partition,
        qos=job.qos,
        array_job_id=attempt.array_job_id,
        restarts=attempt.restarts,
        priority=_PRIORITY_OF_QOS[job.qos],
        time_limit_minutes=job.limit_hours * 60,
        requested_cpus=job.cpus * job.node_count,
        requested_nodes=job.node_count,
        requested_memory_kb=job.memory_gb * job.node_count * KB_PER_GB,
        requested_resources=_resources(job, job.node_count, is_allocation=False),
        elapsed_seconds=0,
        work_directory=directory,
        output_path=f"{directory}/slurm-%A_%a.out" if job.array else f"{directory}/slurm-%j.out",
        dependency=_dependency(attempt),
    )


def _pending_row(attempt: Attempt, time: int) -> PolledJob:
    """Return the row of a pending job. It has no reason yet if the job only waits for its turn."""
    row = _submitted_row(attempt)
    next_to_start = attempt
    if array := attempt.job.array:
        next_to_start = next(task for task in attempt.array if task.start > time)
        first = "" if next_to_start is attempt else f"{next_to_start.array_task_id}-"
        row.array_tasks = f"{first}{attempt.array_task_id}%{array.limit}"
    if time < next_to_start.eligible:
        row.reason = next_to_start.reason
    if row.reason in (None, "BeginTime"):
        row.eligible = next_to_start.eligible
    if row.reason == "JobHeldUser":
        row.priority = 0
    return row


def _started_rows(attempt: Attempt, time: int) -> list[PolledJob]:
    job = attempt.job
    row = replace(
        _submitted_row(attempt),
        state="RUNNING",
        array_task_id=attempt.array_task_id,
        eligible=attempt.eligible,
        start=attempt.start,
        nodes=attempt.node_list,
        allocated_resources=_resources(job, job.node_count, is_allocation=True),
        elapsed_seconds=time - attempt.start,
        suspended_seconds=0,
        submit_line=_submit_line(attempt),
    )
    steps = [_batch_row(attempt, time)]
    for number, tasks in enumerate(zip(*attempt.tasks_by_node.values(), strict=True)):
        if tasks[0].start <= time:
            steps.append(_srun_row(attempt, number, tasks, time))
    if attempt.end <= time:
        _set_end(row, attempt.start, attempt.end, job.exit)
        row.cancelled_by = job.cancelled_by
        row.failed_node = attempt.nodes[-1] if job.outage else None
        row.user_cpu_seconds = sum(step.user_cpu_seconds or 0 for step in steps)
        row.system_cpu_seconds = sum(step.system_cpu_seconds or 0 for step in steps)
    return [row, *steps]


def _running_step_row(attempt: Attempt, step: str, start: int, node_count: int, time: int) -> PolledJob:
    return PolledJob(
        job_id=attempt.job_id,
        submit=start,
        state="RUNNING",
        step=step,
        accounted=True,
        account=attempt.job.user.account,
        array_job_id=attempt.array_job_id,
        array_task_id=attempt.array_task_id,
        eligible=start,
        start=start,
        requested_cpus=attempt.job.cpus * node_count,
        requested_nodes=node_count,
        allocated_resources=_resources(attempt.job, node_count, is_allocation=True, is_step=True),
        elapsed_seconds=time - start,
        suspended_seconds=0,
        tasks=node_count,
    )


def _batch_row(attempt: Attempt, time: int) -> PolledJob:
    row = _running_step_row(attempt, "batch", attempt.start, 1, time)
    row.name = "batch"
    row.nodes = attempt.nodes[0]
    if attempt.end <= time:
        status = attempt.job.batch_exit or attempt.job.exit
        _set_end(row, attempt.start, attempt.end, status)
        if status != LOST:
            _set_usage(row, cpu_seconds=[0], peaks_kb=[SCRIPT_MEMORY_KB])
    return row


def _srun_row(attempt: Attempt, number: int, tasks: Sequence[Task], time: int) -> PolledJob:
    step, start, end = tasks[0].step, tasks[0].start, tasks[0].end
    row = _running_step_row(attempt, str(number), start, len(tasks), time)
    row.name = step.command
    row.nodes = attempt.node_list
    row.distribution = "Block"
    if end <= time:
        _set_end(row, start, end, step.exit)
        if step.exit != LOST:
            _set_usage(row, [int(task.cpu_seconds(end)) for task in tasks], [task.memory_kb(end) for task in tasks])
    return row


def _set_end(row: PolledJob, start: int, end: int, status: Exit) -> None:
    row.state = status.state
    row.exit_code = status.code
    row.signal = status.signal
    row.end = end
    row.elapsed_seconds = end - start
    row.accounted = True
    row.user_cpu_seconds = row.system_cpu_seconds = 0


def _set_usage(row: PolledJob, cpu_seconds: list[int], peaks_kb: list[int]) -> None:
    """Set a finished step's usage. Each list has a value for each task."""
    total_seconds = sum(cpu_seconds)
    row.system_cpu_seconds = int(total_seconds * SYSTEM_SHARE)
    row.user_cpu_seconds = total_seconds - row.system_cpu_seconds
    row.ave_cpu_seconds = total_seconds // len(cpu_seconds)
    row.min_cpu_seconds = min(cpu_seconds)
    row.ave_rss_kb = sum(peaks_kb) // len(peaks_kb)
    row.max_rss_kb = max(peaks_kb)
    row.tres_usage = f"cpu={duration_text(total_seconds)},energy=0,mem={sum(peaks_kb) * 1024}"


def node_row(node: Node, attempts: Sequence[Attempt], time: int) -> NodeRow:
    """Return a node's row. `attempts` must include those that run at this time, and those with an outage."""
    here = [attempt for attempt in attempts if node.name in attempt.gpus_by_node]
    allocated_cpus = sum(attempt.job.cpus for attempt in here if attempt.is_running(time))
    row = NodeRow(
        node.name,
        node.partition,
        states=({0: "IDLE", node.cpus: "ALLOCATED"}.get(allocated_cpus, "MIXED"),),
        cpus=node.cpus,
        threads_per_core=1,
        memory_kb=node.memory_gb * KB_PER_GB,
        gres=f"gpu:{GPU_TYPE}:{node.gpus}(S:0-1)" if node.gpus else None,
    )
    for attempt in here:
        outage = attempt.job.outage
        if outage and node.name == attempt.nodes[-1] and attempt.end <= time < attempt.outage_end:
            row = row._replace(states=("DOWN", "NOT_RESPONDING"))
            response_time = attempt.end + _RESPONSE_SECONDS
            if time < response_time:
                return row._replace(reason="Not responding", reason_user="slurm", reason_time=attempt.end)
            return row._replace(reason=outage.reason, reason_user="root", reason_time=response_time)
    return row
