"""The description of a generated job: what it requests, what it does, and what happens to it."""

from dataclasses import dataclass
from typing import NamedTuple

from collector.demo.cluster import User


class Exit(NamedTuple):
    """How a job or a step ended, as Slurm reports it."""

    state: str
    code: int | None = 0
    signal: int | None = None


SUCCESS = Exit("COMPLETED")
ERROR = Exit("FAILED", 1)
#: A step that Slurm ended with SIGTERM.
TERMINATED = Exit("CANCELLED", signal=15)
#: A step on a node that failed. Slurm gets neither its exit status nor its usage.
LOST = Exit("CANCELLED", code=None)
#: Slurm's own code for this is neither an exit code nor a signal.
OUT_OF_MEMORY = Exit("OUT_OF_MEMORY", code=None)


@dataclass(frozen=True)
class Step:
    """One `srun` with one task on each of the job's nodes."""

    command: str
    minutes: float
    #: The mean number of busy CPUs on the first node, and on each other node if that differs.
    busy_cpus: float
    #: The peak on each node. It is reached at the step's end.
    memory_gb: float
    exit: Exit = SUCCESS
    busy_cpus_on_other_nodes: float | None = None
    #: The share of the peak that the step allocates gradually, instead of at its start.
    memory_growth: float = 0.15
    #: The load of each of the job's GPUs. A GPU that is not listed is never opened.
    gpu_percents: tuple[float, ...] = ()
    #: The share of the time in which a thread waits for a CPU.
    cpu_stall: float = 0.005

    @property
    def seconds(self) -> int:
        return round(self.minutes * 60)


class Array(NamedTuple):
    size: int
    #: How many tasks may run at once.
    limit: int
    failing_tasks: tuple[int, ...] = ()


class KernelMessage(NamedTuple):
    """A line in the kernel log of a job's last node. `{job}`, `{pid}` and `{uid}` in it are filled in."""

    seconds_before_end: int
    text: str


class Outage(NamedTuple):
    """A crash of a job's last node. The job ends when Slurm sets the node down."""

    hours: float
    #: The reason with which an administrator later replaces Slurm's own.
    reason: str


class Silence(NamedTuple):
    """A time in which the agent on a job's last node does not run."""

    hours_after_start: float
    hours: float


@dataclass(frozen=True)
class Job:
    name: str
    user: User
    submitted_hours_ago: float
    #: `cpus`, `memory_gb` and `gpus` are for each node.
    cpus: int
    memory_gb: int
    limit_hours: int
    steps: tuple[Step, ...]
    gpus: int = 0
    node_count: int = 1
    #: The only nodes that it may get. Empty means any.
    allowed_nodes: tuple[str, ...] = ()
    qos: str = "normal"
    exit: Exit = SUCCESS
    #: How the batch script ends, if that differs from the job's `exit`.
    batch_exit: Exit | None = None
    #: A uid.
    cancelled_by: int | None = None
    held_hours: float = 0
    #: The name of a job that must succeed first.
    depends_on: str | None = None
    #: If set, the job is requeued when it ends, and then runs these steps with success.
    steps_after_requeue: tuple[Step, ...] = ()
    array: Array | None = None
    kernel_log: tuple[KernelMessage, ...] = ()
    outage: Outage | None = None
    silence: Silence | None = None

    @property
    def partition(self) -> str:
        return "gpu" if self.gpus else "cpu"
