"""The jobs that each show one typical problem. They are the same for every seed, except for their IDs."""

from typing import NamedTuple

from collector.demo.cluster import USERS
from collector.demo.job import (
    ERROR,
    LOST,
    OUT_OF_MEMORY,
    TERMINATED,
    Array,
    Exit,
    Job,
    KernelMessage,
    Outage,
    Silence,
    Step,
)
from spool.records.times import HOUR


class Story(NamedTuple):
    key: str
    description: str
    job: Job
    #: Other jobs that play a part. They are scheduled before `job`.
    others: tuple[Job, ...] = ()


_JOB_CGROUP = "/system.slice/slurmstepd.scope/job_{job}"
_OOM_LOG = (
    KernelMessage(2, "assemble invoked oom-killer: gfp_mask=0xcc0(GFP_KERNEL), order=0, oom_score_adj=0"),
    KernelMessage(
        2,
        "oom-kill:constraint=CONSTRAINT_MEMCG,nodemask=(null),cpuset=task_0,mems_allowed=0-1,"
        f"oom_memcg={_JOB_CGROUP},task_memcg={_JOB_CGROUP}/step_0/user/task_0,task=assemble,pid={{pid}},uid={{uid}}",
    ),
    KernelMessage(
        2,
        "Memory cgroup out of memory: Killed process {pid} (assemble) total-vm:41943040kB, anon-rss:33449574kB, "
        "file-rss:5120kB, shmem-rss:0kB, UID:{uid} pgtables:65800kB oom_score_adj:0",
    ),
)
_CORRECTED_ERRORS = (
    "CE memory read error on CPU_SrcID#0_MC#0_Chan#1_DIMM#0 "
    "(channel:1 slot:0 page:0x2031c1 offset:0x940 grain:32 syndrome:0x0)"
)
_FAILING_MEMORY_LOG = (
    KernelMessage(9100, f"EDAC MC0: 3 {_CORRECTED_ERRORS}"),
    KernelMessage(2700, f"EDAC MC0: 41 {_CORRECTED_ERRORS}"),
    KernelMessage(301, "mce: [Hardware Error]: CPU 3: Machine Check Exception: 5 Bank 7: be00000000010091"),
    KernelMessage(301, "mce: [Hardware Error]: TSC 5d1f0c3a9e2b4 ADDR 2031c1940 MISC 86"),
    KernelMessage(301, "mce: [Hardware Error]: Machine check: Processor context corrupt"),
    KernelMessage(301, "Kernel panic - not syncing: Fatal machine check"),
)

# Each `Job` starts with its name, its user, and how many hours ago it was submitted.
# fmt: off
STORIES = (
    Story(
        "serial", "Runs a serial program on 16 CPUs",
        Job("fit_model", USERS[2], 9, cpus=16, memory_gb=8, limit_hours=8,
            steps=(Step("python3", 310, busy_cpus=0.97, memory_gb=5),)),
    ),
    Story(
        "idle_gpu", "Never uses one of its two GPUs",
        Job("finetune", USERS[12], 14, cpus=8, memory_gb=48, gpus=2, limit_hours=10,
            steps=(Step("python3", 395, busy_cpus=6.5, memory_gb=31, gpu_percents=(88,)),)),
    ),
    Story(
        "unbalanced", "Does most of its work on one of three nodes",
        Job("ocean_mesh", USERS[10], 21, cpus=32, memory_gb=64, node_count=3, limit_hours=4,
            steps=(Step("ocean", 170, busy_cpus=31, busy_cpus_on_other_nodes=9.5, memory_gb=40),)),
    ),
    Story(
        "excess_memory", "Requests 120 GiB and uses 6",
        Job("count_reads", USERS[8], 12, cpus=8, memory_gb=120, limit_hours=4,
            steps=(Step("count", 145, busy_cpus=7.5, memory_gb=6),)),
    ),
    Story(
        "noisy_neighbour", "Is slowed by another job on its node",
        Job("relax_cell", USERS[5], 17, cpus=24, memory_gb=48, limit_hours=6, allowed_nodes=("c05",),
            steps=(Step("dft", 230, busy_cpus=10, memory_gb=30, cpu_stall=0.58),)),
        others=(
            Job("many_threads", USERS[3], 17, cpus=8, memory_gb=32, limit_hours=6, allowed_nodes=("c05",),
                steps=(Step("python3", 240, busy_cpus=21, memory_gb=19, cpu_stall=0.45),)),
            # The same work on a quiet node, for comparison.
            Job("relax_cell", USERS[5], 41, cpus=24, memory_gb=48, limit_hours=6, allowed_nodes=("c06",),
                steps=(Step("dft", 100, busy_cpus=23, memory_gb=30),)),
        ),
    ),
    Story(
        "out_of_memory", "Is killed at its memory limit",
        Job("assemble_genome", USERS[7], 7, cpus=16, memory_gb=32, limit_hours=12,
            steps=(Step("assemble", 112, busy_cpus=14.5, memory_gb=31.9, memory_growth=0.9, exit=OUT_OF_MEMORY),),
            exit=OUT_OF_MEMORY, batch_exit=ERROR, kernel_log=_OOM_LOG),
    ),
    Story(
        "segfault", "Crashes with a segmentation fault",
        Job("lattice_test", USERS[1], 5, cpus=8, memory_gb=16, limit_hours=2,
            steps=(Step("lattice", 23, busy_cpus=7.6, memory_gb=9, exit=Exit("CANCELLED", signal=11)),),
            exit=Exit("FAILED", 139)),
    ),
    Story(
        "command_not_found", "Exits with 127: command not found",
        Job("plot_results", USERS[6], 3, cpus=1, memory_gb=2, limit_hours=1, steps=(), exit=Exit("FAILED", 127)),
    ),
    Story(
        "failing_step", "Fails in its second step",
        Job("pipeline", USERS[8], 26, cpus=8, memory_gb=24, limit_hours=4,
            steps=(
                Step("trim", 25, busy_cpus=7.2, memory_gb=4),
                Step("align", 48, busy_cpus=7.6, memory_gb=15, exit=Exit("FAILED", 2)),
                Step("summarise", 0.1, busy_cpus=0.9, memory_gb=0.2, exit=ERROR),
            ),
            exit=ERROR),
    ),
    Story(
        "timeout", "Reaches its time limit",
        Job("long_md", USERS[4], 31, cpus=16, memory_gb=16, limit_hours=6,
            steps=(Step("md", 360.3, busy_cpus=15.4, memory_gb=9, exit=TERMINATED),),
            exit=Exit("TIMEOUT"), batch_exit=TERMINATED),
    ),
    Story(
        "cancelled_by_root", "Is cancelled by root",
        Job("scan_files", USERS[9], 23, cpus=4, memory_gb=8, limit_hours=24,
            steps=(Step("scan", 95, busy_cpus=3.4, memory_gb=4, exit=TERMINATED),),
            exit=Exit("CANCELLED"), batch_exit=TERMINATED, cancelled_by=0),
    ),
    Story(
        "preempted", "Is preempted and requeued",
        Job("monte_carlo", USERS[3], 36, cpus=32, memory_gb=32, limit_hours=8, qos="low", allowed_nodes=("c08",),
            steps=(Step("mc", 120, busy_cpus=30.8, memory_gb=18, exit=TERMINATED),),
            exit=Exit("PREEMPTED"), batch_exit=TERMINATED,
            steps_after_requeue=(Step("mc", 250, busy_cpus=30.8, memory_gb=18),)),
        others=(
            # It starts in the second in which the other job ends.
            Job("storm_forecast", USERS[9], 34 - 1 / HOUR, cpus=32, memory_gb=96, limit_hours=2, qos="urgent",
                allowed_nodes=("c08",), steps=(Step("weather", 80, busy_cpus=30, memory_gb=70),)),
        ),
    ),
    Story(
        "node_failure", "Loses node c04 to a memory error",
        Job("climate_run", USERS[10], 19, cpus=32, memory_gb=96, node_count=2, limit_hours=12,
            allowed_nodes=("c03", "c04"), steps=(Step("atmosphere", 215, busy_cpus=30, memory_gb=74, exit=LOST),),
            exit=Exit("NODE_FAIL", 1), batch_exit=LOST, kernel_log=_FAILING_MEMORY_LOG,
            outage=Outage(hours=6, reason="Memory errors, replacing a DIMM")),
    ),
    Story(
        "silent_agent", "Has no samples for 2 hours: the agent stopped",
        Job("spectra", USERS[6], 11, cpus=32, memory_gb=32, limit_hours=8, allowed_nodes=("c07",),
            steps=(Step("dft", 380, busy_cpus=30, memory_gb=21),), silence=Silence(hours_after_start=2, hours=2)),
    ),
    Story(
        "array", "Is an array in which 3 of 24 tasks fail",
        Job("sweep", USERS[1], 28, cpus=2, memory_gb=4, limit_hours=1,
            steps=(Step("simulate", 35, busy_cpus=1.9, memory_gb=2.5),),
            array=Array(size=24, limit=8, failing_tasks=(5, 10, 17))),
    ),
    Story(
        "dependency", "Waits for another job",
        Job("analyse_run", USERS[4], 44, cpus=4, memory_gb=16, limit_hours=2, depends_on="equilibrate",
            steps=(Step("python3", 50, busy_cpus=3.5, memory_gb=10),)),
        others=(
            Job("equilibrate", USERS[4], 44.01, cpus=16, memory_gb=16, limit_hours=6,
                steps=(Step("md", 260, busy_cpus=15.4, memory_gb=9),)),
        ),
    ),
    Story(
        "hold", "Is held by its user for 5 hours",
        Job("regrid", USERS[9], 39, cpus=8, memory_gb=32, limit_hours=2, held_hours=5,
            steps=(Step("regrid", 65, busy_cpus=7, memory_gb=22),)),
    ),
    Story(
        "pending", "Is still waiting for a job that is running",
        Job("evaluate", USERS[11], 4, cpus=8, memory_gb=48, gpus=1, limit_hours=2, depends_on="pretrain",
            steps=(Step("python3", 40, busy_cpus=6, memory_gb=30, gpu_percents=(70,)),)),
        others=(
            Job("pretrain", USERS[11], 4.01, cpus=16, memory_gb=128, gpus=2, limit_hours=12,
                steps=(Step("python3", 540, busy_cpus=13, memory_gb=90, gpu_percents=(94, 93)),)),
        ),
    ),
)
# fmt: on
