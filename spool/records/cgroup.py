"""The `cgroup` record: the kernel's accounting of each job on a node. An absent field is unknown."""

from spool.records.base import NodeAttributes, RecordStruct, Ufloat, Uint


class JobCgroup(RecordStruct):
    """One job's cgroup, with all of its steps. Times and counts are totals since the cgroup was created."""

    job_id: Uint
    cpu_seconds: Ufloat | None = None
    system_cpu_seconds: Ufloat | None = None
    #: Anonymous plus shared memory. The kernel cannot free this without swapping.
    memory_kb: Uint | None = None
    #: The part of `memory_kb` that is shared memory or files in tmpfs.
    shared_memory_kb: Uint | None = None
    #: Cached files, without shared memory.
    cache_kb: Uint | None = None
    swap_kb: Uint | None = None
    #: All that counts against the limit: memory, cached files and the kernel's own structures.
    charged_kb: Uint | None = None
    #: The highest `charged_kb` so far.
    peak_charged_kb: Uint | None = None
    #: Also absent if there is no limit.
    limit_kb: Uint | None = None
    #: Processes that the OOM killer ended, whether the job or the whole node ran out of memory.
    oom_kills: Uint | None = None
    #: How often the job or one of its steps ran out of memory at its own limit.
    limit_ooms: Uint | None = None
    #: The CPUs that the job may run on, as in `0-3,8`.
    cpuset: str | None = None
    # The time in which at least one of the job's threads waited for the resource.
    cpu_stall_seconds: Ufloat | None = None
    memory_stall_seconds: Ufloat | None = None
    io_stall_seconds: Ufloat | None = None
    #: The cgroup's inode number. If it changes, Slurm has created the cgroup again, and the totals have restarted.
    cgroup_id: Uint | None = None


class Cgroups(NodeAttributes):
    #: 1 or 2.
    cgroup_version: Uint | None = None
    jobs: list[JobCgroup] = []
