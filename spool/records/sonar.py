"""Sonar's four record types, format version 0. An absent field is zero, and memory is in KiB."""

from typing import Annotated

from msgspec import Meta

from spool.records.base import Attributes, ErrorObject, RecordStruct, Timestamp, Ufloat, Uint

#: An `ExtendedUint` is 0 for unset, 1 for infinite, and otherwise its value plus 2.
ExtendedUint = Uint
UNSET, INFINITE, EXTENDED_BASE = 0, 1, 2
#: `SampleJob.epoch` is the boot time minus this.
EPOCH_BASE = 1_577_836_800


class SysinfoGpuCard(RecordStruct):
    index: Uint = 0
    uuid: str = ""
    address: str = ""
    manufacturer: str = ""
    model: str = ""
    architecture: str = ""
    driver: str = ""
    firmware: str = ""
    memory: Uint = 0
    power_limit: Uint = 0
    max_power_limit: Uint = 0
    min_power_limit: Uint = 0
    max_ce_clock: Uint = 0
    max_memory_clock: Uint = 0


class SysinfoAttributes(Attributes):
    node: str = ""
    os_name: str = ""
    os_release: str = ""
    architecture: str = ""
    numa_nodes: Uint = 0
    sockets: Uint = 0
    cores_per_socket: Uint = 0
    threads_per_core: Uint = 0
    cpu_model: str = ""
    memory: Uint = 0
    topo_svg: str = ""
    topo_text: str = ""
    cards: list[SysinfoGpuCard] = []
    distances: list[list[Uint]] = []


class SampleGpu(RecordStruct):
    index: Uint = 0
    uuid: str = ""
    failing: Uint = 0
    fan: Uint = 0
    compute_mode: str = ""
    performance_state: ExtendedUint = 0
    memory: Uint = 0
    ce_util: Uint = 0
    memory_util: Uint = 0
    temperature: int = 0
    power: Uint = 0
    power_limit: Uint = 0
    ce_clock: Uint = 0
    memory_clock: Uint = 0


class SampleDisk(RecordStruct):
    name: str = ""
    major: Uint = 0
    minor: Uint = 0
    stats: list[Uint] = []


class SampleSystem(RecordStruct):
    boot: Timestamp = ""
    cpus: list[Uint] = []
    gpus: list[SampleGpu] = []
    disks: list[SampleDisk] = []
    used_memory: Uint = 0
    load1: Ufloat = 0.0
    load5: Ufloat = 0.0
    load15: Ufloat = 0.0
    runnable_entities: Uint = 0
    existing_entities: Uint = 0


class SampleProcessGpu(RecordStruct):
    index: Uint = 0
    uuid: str = ""
    gpu_util: Ufloat = 0.0
    gpu_memory: Uint = 0
    gpu_memory_util: Ufloat = 0.0


class SampleProcess(RecordStruct):
    resident_memory: Uint = 0
    virtual_memory: Uint = 0
    cmd: str = ""
    exe: str = ""
    pid: Uint = 0
    ppid: Uint = 0
    in_container: bool = False
    num_threads: Uint = 0
    cpu_avg: Ufloat = 0.0
    cpu_util: Ufloat = 0.0
    cpu_time: Uint = 0
    data_read: Uint = 0
    data_written: Uint = 0
    data_cancelled: Uint = 0
    rolledup: Uint = 0
    gpus: list[SampleProcessGpu] = []


class SampleJob(RecordStruct):
    job: Uint = 0
    user: str = ""
    epoch: Uint = 0
    processes: list[SampleProcess] = []


class SampleAttributes(Attributes):
    node: str = ""
    system: SampleSystem | None = None
    jobs: list[SampleJob] = []
    errors: list[ErrorObject] = []


class SacctData(RecordStruct):
    AllocTRES: str = ""
    AveCPU: Uint = 0
    AveDiskRead: Uint = 0
    AveDiskWrite: Uint = 0
    AveRSS: Uint = 0
    AveVMSize: Uint = 0
    ElapsedRaw: Uint = 0
    MaxRSS: Uint = 0
    MaxVMSize: Uint = 0
    MinCPU: Uint = 0
    SystemCPU: Uint = 0
    UserCPU: Uint = 0


class SlurmJob(RecordStruct):
    job_id: Uint = 0
    job_step: str = ""
    job_name: str = ""
    job_state: str = ""
    array_job_id: Uint = 0
    array_task_id: Uint = 0
    het_job_id: Uint = 0
    het_job_offset: Uint = 0
    user_name: str = ""
    account: str = ""
    submit_time: Timestamp = ""
    time_limit: Annotated[int, Meta(ge=-1)] = 0  # an ExtendedUint; 0.13.0-devel wrote -1 for infinite
    partition: str = ""
    reservation: str = ""
    nodes: list[str] = []
    priority: ExtendedUint = 0
    distribution: str = ""
    requested_resources: str = ""
    allocated_resources: str = ""
    requested_cpus: Uint = 0
    requested_memory_per_node: Uint = 0
    requested_node_count: Uint = 0
    start_time: Timestamp = ""
    suspend_time: Uint = 0
    end_time: Timestamp = ""
    exit_code: Uint = 0
    sacct: SacctData | None = None


class JobsAttributes(Attributes):
    slurm_jobs: list[SlurmJob] = []


class ClusterPartition(RecordStruct):
    name: str = ""
    nodes: list[str] = []


class ClusterNodes(RecordStruct):
    names: list[str] = []
    states: list[str] = []


class ClusterAttributes(Attributes):
    slurm: bool = False
    partitions: list[ClusterPartition] = []
    nodes: list[ClusterNodes] = []
