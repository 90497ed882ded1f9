"""What each sampler would read on a generated node at one time."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from collector.demo.attempt import SCRIPT_MEMORY_KB, SYSTEM_SHARE, Attempt, Task
from collector.demo.cluster import CLUSTER, GPU_MEMORY_KB, KB_PER_GB, Node
from spool.records.cgroup import Cgroups, JobCgroup
from spool.records.gpu import GpuDevice, GpuJob, Gpus
from spool.records.metrics import Metrics
from spool.records.sensor import Reading, Sensor
from spool.records.sonar import (
    SampleAttributes,
    SampleGpu,
    SampleJob,
    SampleProcess,
    SampleProcessGpu,
    SampleSystem,
    SysinfoAttributes,
    SysinfoGpuCard,
)
from spool.records.times import moment, rfc3339

_SOCKETS = 2
_SYSTEM_MEMORY_KB = 2 * KB_PER_GB
_SYSTEM_PROCESSES = 450
#: The share of a GPU's memory that a process takes.
_GPU_MEMORY_SHARE = 0.6

# The model of power: the processors, each GPU, and the rest of the node, which RAPL does not see.
_IDLE_PROCESSOR_WATTS = 70
_WATTS_PER_BUSY_CPU = 8
_IDLE_GPU_WATTS = 55
_MAX_GPU_WATTS = 400
_OTHER_WATTS = 95
#: RAPL's hardware counter wraps around at this value.
_RAPL_RANGE_JOULES = 262_143


class _GpuUse(NamedTuple):
    job_id: int
    percent: int
    memory_kb: int


def _gpu_uuid(node: Node, index: int) -> str:
    return f"GPU-generated-{node.name}-{index}"


def _gpu_watts(percent: int) -> int:
    return _IDLE_GPU_WATTS + (_MAX_GPU_WATTS - _IDLE_GPU_WATTS) * percent // 100


@dataclass
class NodeReadings:
    """A node at one time. Each public method returns the record of one sampler."""

    node: Node
    time: int
    boot_time: int
    #: The attempts that have started on this node since its boot.
    started: list[Attempt]

    @cached_property
    def _running(self) -> dict[Attempt, Task | None]:
        """Each running attempt, with its current task on this node."""
        running = (attempt for attempt in self.started if attempt.is_running(self.time))
        return {attempt: attempt.running_task(self.node.name, self.time) for attempt in running}

    @cached_property
    def _tasks(self) -> list[Task]:
        return [task for task in self._running.values() if task]

    @cached_property
    def _busy_cpus(self) -> float:
        return sum(task.busy_cpus(self.time) for task in self._tasks)

    @cached_property
    def _cpu_seconds(self) -> float:
        """The CPU time of all jobs since the boot."""
        return sum(attempt.cpu_seconds(self.node.name, self.time) for attempt in self.started)

    @cached_property
    def _gpu_uses(self) -> dict[int, _GpuUse]:
        """The GPUs that have a process, by index."""
        uses = {}
        for attempt, task in self._running.items():
            if task is None:
                continue
            for index, mean_percent in zip(attempt.gpus_by_node[self.node.name], task.step.gpu_percents, strict=False):
                percent = round(mean_percent * task.load_factor(self.time))
                uses[index] = _GpuUse(attempt.job_id, percent, int(GPU_MEMORY_KB * _GPU_MEMORY_SHARE))
        return uses

    def _gpu_percent(self, index: int) -> int:
        return self._gpu_uses[index].percent if index in self._gpu_uses else 0

    def sysinfo(self) -> SysinfoAttributes:
        node = self.node
        cards = [
            SysinfoGpuCard(
                index=index,
                uuid=_gpu_uuid(node, index),
                address=f"00000000:{0x17 + 0x30 * index:02X}:00.0",
                manufacturer="NVIDIA",
                model="A100 (generated)",
                memory=GPU_MEMORY_KB,
                power_limit=_MAX_GPU_WATTS,
            )
            for index in range(node.gpus)
        ]
        return SysinfoAttributes(
            moment(self.time),
            CLUSTER,
            node.name,
            os_name="Linux",
            os_release="5.14.0",
            architecture="x86_64",
            numa_nodes=_SOCKETS,
            sockets=_SOCKETS,
            cores_per_socket=node.cpus // _SOCKETS,
            threads_per_core=1,
            cpu_model="Generated CPU",
            memory=node.memory_gb * KB_PER_GB + 2 * _SYSTEM_MEMORY_KB,
            cards=cards,
        )

    def sample(self) -> SampleAttributes:
        # A thread that waits for a CPU counts in the load too.
        load = round(sum(task.busy_cpus(self.time) / (1 - task.step.cpu_stall) for task in self._tasks), 2)
        system = SampleSystem(
            boot=rfc3339(self.boot_time),
            cpus=[int(self._cpu_seconds / self.node.cpus)] * self.node.cpus,
            gpus=[self._sample_gpu(index) for index in range(self.node.gpus)],
            used_memory=_SYSTEM_MEMORY_KB + sum(task.memory_kb(self.time) for task in self._tasks),
            load1=load,
            load5=load,
            load15=load,
            runnable_entities=round(load) + 1,
            existing_entities=_SYSTEM_PROCESSES + round(load),
        )
        jobs = [
            SampleJob(attempt.job_id, attempt.job.user.name, processes=processes)
            for attempt, task in self._running.items()
            if (processes := self._processes(attempt, task))
        ]
        return SampleAttributes(moment(self.time), CLUSTER, self.node.name, system, jobs)

    def _sample_gpu(self, index: int) -> SampleGpu:
        percent = self._gpu_percent(index)
        memory_kb = self._gpu_uses[index].memory_kb if index in self._gpu_uses else 0
        return SampleGpu(
            index=index,
            uuid=_gpu_uuid(self.node, index),
            memory=memory_kb,
            ce_util=percent,
            memory_util=100 * memory_kb // GPU_MEMORY_KB,
            temperature=32 + percent // 3,
            power=_gpu_watts(percent),
            power_limit=_MAX_GPU_WATTS,
        )

    def _processes(self, attempt: Attempt, task: Task | None) -> list[SampleProcess]:
        processes = []
        if self.node.name == attempt.nodes[0]:
            script = SampleProcess(SCRIPT_MEMORY_KB, 2 * SCRIPT_MEMORY_KB, "slurm_script", pid=attempt.script_pid)
            processes.append(script)
        if task is None:
            return processes
        cpu_seconds = task.cpu_seconds(self.time)
        memory_kb = task.memory_kb(self.time)
        gpus = [
            SampleProcessGpu(index, _gpu_uuid(self.node, index), use.percent, use.memory_kb, 100 * _GPU_MEMORY_SHARE)
            for index, use in self._gpu_uses.items()
            if use.job_id == attempt.job_id
        ]
        process = SampleProcess(
            resident_memory=memory_kb,
            virtual_memory=memory_kb * 5 // 4,
            cmd=task.step.command,
            pid=task.pid,
            num_threads=int(task.mean_cpus / (1 - task.step.cpu_stall)),
            cpu_avg=round(100 * cpu_seconds / max(task.elapsed_seconds(self.time), 1), 1),
            cpu_util=round(100 * task.busy_cpus(self.time), 1),
            cpu_time=int(cpu_seconds),
            gpus=gpus,
        )
        return [*processes, process]

    def cgroup(self) -> Cgroups | None:
        jobs = [self._job_cgroup(attempt, task) for attempt, task in self._running.items()]
        return Cgroups(moment(self.time), CLUSTER, self.node.name, cgroup_version=2, jobs=jobs) if jobs else None

    def _job_cgroup(self, attempt: Attempt, running_task: Task | None) -> JobCgroup:
        time = self.time
        tasks = [task for task in attempt.tasks_by_node[self.node.name] if task.start <= time]
        script_kb = SCRIPT_MEMORY_KB if self.node.name == attempt.nodes[0] else 0
        memory_kb = script_kb + (running_task.memory_kb(time) if running_task else 0)
        cpu_seconds = attempt.cpu_seconds(self.node.name, time)
        return JobCgroup(
            attempt.job_id,
            cpu_seconds=round(cpu_seconds, 2),
            system_cpu_seconds=round(cpu_seconds * SYSTEM_SHARE, 2),
            memory_kb=memory_kb,
            shared_memory_kb=0,
            cache_kb=0,
            swap_kb=0,
            charged_kb=memory_kb,
            peak_charged_kb=script_kb + max((task.memory_kb(time) for task in tasks), default=0),
            limit_kb=attempt.job.memory_gb * KB_PER_GB,
            oom_kills=0,
            limit_ooms=0,
            cpuset=f"0-{self.node.cpus - 1}",  # jobs are not bound to CPUs, so one can slow another
            cpu_stall_seconds=round(sum(task.step.cpu_stall * task.elapsed_seconds(time) for task in tasks), 2),
            memory_stall_seconds=0,
            io_stall_seconds=0,
            cgroup_id=attempt.script_pid,
        )

    def gpu(self) -> Gpus | None:
        devices = []
        for index in range(self.node.gpus):
            use = self._gpu_uses.get(index)
            device = GpuDevice(
                index,
                _gpu_uuid(self.node, index),
                share=1.0,
                util_percent=self._gpu_percent(index),
                memory_kb=use.memory_kb if use else 0,
                total_memory_kb=GPU_MEMORY_KB,
                jobs=[GpuJob(use.job_id, use.percent, use.memory_kb)] if use else [],
            )
            devices.append(device)
        return Gpus(moment(self.time), CLUSTER, self.node.name, devices) if devices else None

    def rapl_joules(self) -> float:
        """Return the energy of one processor since the boot."""
        joules = _IDLE_PROCESSOR_WATTS * (self.time - self.boot_time) + _WATTS_PER_BUSY_CPU * self._cpu_seconds
        return joules / _SOCKETS

    def rapl(self, joules_at_agent_start: float) -> Metrics:
        """The sampler adds the counter's wraps only since it started, so a restart of the agent lowers the value."""
        missed_joules = joules_at_agent_start - joules_at_agent_start % _RAPL_RANGE_JOULES
        joules = round(self.rapl_joules() - missed_joules, 3)
        return Metrics(
            moment(self.time),
            CLUSTER,
            self.node.name,
            sampler="rapl",
            jobs=sorted(attempt.job_id for attempt in self._running),
            values={f"energy#package-{socket}:{socket}": joules for socket in range(_SOCKETS)},
            units={"energy": "J"},
            counters=["energy"],
        )

    def ipmi(self) -> Sensor:
        processor_watts = _IDLE_PROCESSOR_WATTS + _WATTS_PER_BUSY_CPU * self._busy_cpus
        gpu_watts = sum(_gpu_watts(self._gpu_percent(index)) for index in range(self.node.gpus))
        watts = round(processor_watts + gpu_watts + _OTHER_WATTS)
        readings = [
            Reading("Pwr Consumption", watts, "W", component="entity 7.1", key="77h", status="ok"),
            Reading("Exhaust Temp", 24 + watts // 60, "degC", component="entity 7.1", key="01h", status="ok"),
        ]
        return Sensor(moment(self.time), CLUSTER, self.node.name, "ipmi", readings)
