"""One scheduled attempt of a generated job, and what it has used at any time.

Samples, cgroups and accounting all take their figures from here, so they agree.
"""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from collector.demo.cluster import KB_PER_GB
from collector.demo.job import Job, Step
from slurm import hostlist
from spool.records.times import HOUR

#: The memory of a batch script's shell.
SCRIPT_MEMORY_KB = 3400
#: The share of CPU time that is spent in the kernel.
SYSTEM_SHARE = 0.02
#: Loads vary by this share around their mean, with this period.
_VARIATION = 0.03
_PERIOD_SECONDS = 2900
#: How long a batch script runs before its first step.
_SCRIPT_SECONDS = 1


class Task(NamedTuple):
    """The process of one step on one node."""

    step: Step
    pid: int
    start: int
    end: int
    mean_cpus: float

    def _angle(self, time: float) -> float:
        return math.tau * (time - self.start) / _PERIOD_SECONDS

    def load_factor(self, time: float) -> float:
        """Return the load at this time, relative to its mean."""
        return 1 + _VARIATION * math.cos(self._angle(time))

    def busy_cpus(self, time: float) -> float:
        return self.mean_cpus * self.load_factor(time)

    def elapsed_seconds(self, time: float) -> float:
        return min(max(time, self.start), self.end) - self.start

    def cpu_seconds(self, time: float) -> float:
        """Return the CPU time up to this time, which is the integral of `busy_cpus`."""
        elapsed = self.elapsed_seconds(time)
        deviation = _VARIATION * _PERIOD_SECONDS / math.tau * math.sin(self._angle(self.start + elapsed))
        return self.mean_cpus * (elapsed + deviation)

    def memory_kb(self, time: float) -> int:
        """Return the memory at this time. It never falls, so this is also the peak so far."""
        remaining_share = 1 - self.elapsed_seconds(time) / self.step.seconds
        return int(self.step.memory_gb * KB_PER_GB * (1 - self.step.memory_growth * remaining_share))


@dataclass(eq=False)
class Attempt:
    """Times are seconds since the epoch. They can be in the future."""

    job: Job
    submit: int
    eligible: int
    #: Slurm's pending reason until the job is eligible.
    reason: str | None = None
    restarts: int = 0
    depends_on: "Attempt | None" = None
    #: For a task of an array: all of the array's tasks, and its own index in them.
    array: "list[Attempt]" = field(default_factory=list, repr=False)
    array_task_id: int | None = None
    # The scheduler sets the remaining fields.
    job_id: int = 0
    start: int = 0
    #: The indexes of its GPUs on each of its nodes. The batch script runs on the first node.
    gpus_by_node: dict[str, list[int]] = field(default_factory=dict)

    @cached_property
    def run_seconds(self) -> int:
        return _SCRIPT_SECONDS + sum(step.seconds for step in self.job.steps)

    @property
    def end(self) -> int:
        return self.start + self.run_seconds

    @property
    def nodes(self) -> list[str]:
        return list(self.gpus_by_node)

    @cached_property
    def node_list(self) -> str:
        return ",".join(hostlist.fold(self.nodes))

    @property
    def array_job_id(self) -> int | None:
        """Slurm gives an array's ID to its last task."""
        return self.array[-1].job_id if self.array else None

    @property
    def script_pid(self) -> int:
        return 100 * self.job_id + 10 * self.restarts

    @property
    def outage_end(self) -> int:
        """When the node that failed is back in service."""
        return self.end + round(self.job.outage.hours * HOUR) if self.job.outage else self.end

    @cached_property
    def tasks_by_node(self) -> dict[str, list[Task]]:
        """Each node's tasks, in the order of the steps."""
        tasks: dict[str, list[Task]] = {node: [] for node in self.nodes}
        start = self.start + _SCRIPT_SECONDS
        for number, step in enumerate(self.job.steps, 1):
            for index, node in enumerate(self.nodes):
                cpus = step.busy_cpus
                if index and step.busy_cpus_on_other_nodes is not None:
                    cpus = step.busy_cpus_on_other_nodes
                tasks[node].append(Task(step, self.script_pid + number, start, start + step.seconds, cpus))
            start += step.seconds
        return tasks

    def is_running(self, time: float) -> bool:
        return self.start <= time < self.end

    def running_task(self, node: str, time: float) -> Task | None:
        return next((task for task in self.tasks_by_node[node] if task.start <= time < task.end), None)

    def cpu_seconds(self, node: str, time: float) -> float:
        return sum(task.cpu_seconds(time) for task in self.tasks_by_node[node])
