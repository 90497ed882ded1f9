"""The sampler of `cgroup` records."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar

from collector.node.cgroup.files import named_number, read_file
from collector.node.cgroup.locate import UNIFIED, JobLocation, find_jobs
from collector.node.cgroup.oom import OomCounter
from collector.node.cgroup.sluids import job_of_sluid, step_daemon_pids
from collector.node.cgroup.v1 import read_v1
from collector.node.cgroup.v2 import read_v2
from collector.node.record_samplers import NodeContext, SamplerOutput
from spool.records.cgroup import Cgroups, JobCgroup
from spool.records.times import moment

#: The fields that are added up when one job has a cgroup under several slurmd of this machine.
_ADDED_FIELDS = (
    "cpu_seconds",
    "system_cpu_seconds",
    "memory_kb",
    "shared_memory_kb",
    "cache_kb",
    "swap_kb",
    "charged_kb",
    "peak_charged_kb",
    "limit_kb",
    "oom_kills",
    "limit_ooms",
)
_UNKNOWN_SLUID_PROBLEM = (
    "Cannot find the job id of a cgroup that is named by a SLUID. Install jobspool's hook as Slurm's Prolog, let the "
    "agent see root's processes in /proc, or set CgroupJobIdPaths=yes in cgroup.conf"
)


@dataclass
class _TrackedCgroup:
    """What is remembered about one job's cgroup between samples."""

    location: JobLocation
    ooms: OomCounter
    job_id: int | None = None
    is_new: bool = True


class CgroupSampler:
    #: `root` is the directory that contains `proc` and `sys`.
    options: ClassVar[Mapping[str, str | None]] = {"root": "/"}

    def __init__(self, node: NodeContext, options: Mapping[str, str]) -> None:
        self._node = node
        self._machine = replace(node.machine, root=Path(options["root"]))
        self._v2_events_are_local = "memory_localevents" in self._machine.read_or_empty("/proc/mounts")
        self._node_kills: int | None = None
        #: By the job id or SLUID, and the inode number.
        self._tracked: dict[tuple[int | str, int], _TrackedCgroup] = {}

    def take(self, sample_time: float) -> SamplerOutput:
        """Return one record for all jobs, or no record if there is no job."""
        node_had_kills = self._node_had_kills()
        self._track(find_jobs(self._machine, self._node.name))
        output = SamplerOutput()
        record = Cgroups(moment(int(sample_time)), self._node.cluster, self._node.name)
        job_by_id: dict[int, JobCgroup] = {}
        for cgroup in self._tracked.values():
            try:
                job = self._read_job(cgroup, node_had_kills)
            except (OSError, LookupError) as error:
                output.add_problem(_describe(error))
                continue
            finally:
                cgroup.is_new = False
            if job is not None:
                earlier = job_by_id.get(job.job_id)
                job_by_id[job.job_id] = job if earlier is None else _add_up(earlier, job)
                record.cgroup_version = cgroup.location.version
        record.jobs = [job_by_id[job_id] for job_id in sorted(job_by_id)]
        if record.jobs:
            output.records.append(record)
        return output

    def release(self) -> None:
        pass

    def _node_had_kills(self) -> bool:
        """Return whether the OOM killer may have run since the last call. The node's counter includes all cgroups."""
        previous = self._node_kills
        self._node_kills = named_number(read_file(str(self._machine.path("/proc/vmstat"))), b"oom_kill")
        return self._node_kills is None or self._node_kills != previous

    def _track(self, locations: list[JobLocation]) -> None:
        """Start to track the new cgroups, and forget those that are gone."""
        tracked = {}
        for location in locations:
            key = location.job, location.inode
            cgroup = self._tracked.get(key)
            if cgroup is None or cgroup.location != location:
                cgroup = _TrackedCgroup(location, OomCounter(location, self._v2_events_are_local))
            tracked[key] = cgroup
        self._tracked = tracked

    def _read_job(self, cgroup: _TrackedCgroup, node_had_kills: bool) -> JobCgroup | None:
        """Return the job's figures, or None if its id is not known yet or it ended while it was read."""
        location = cgroup.location
        cgroup.job_id = cgroup.job_id or self._find_job_id(cgroup)
        if cgroup.job_id is None:
            return None
        if location.version == 2:
            job = read_v2(cgroup.job_id, location.paths[UNIFIED])
        else:
            job = read_v1(cgroup.job_id, location.paths, self._machine.ticks_per_second)
        job.oom_kills, job.limit_ooms = cgroup.ooms.read(node_had_kills)
        job.cgroup_id = location.inode
        # The files of a removed cgroup read as absent, and an absent limit would look like no limit.
        return job if all(map(os.path.exists, location.paths.values())) else None

    def _find_job_id(self, cgroup: _TrackedCgroup) -> int | None:
        """Return the job id, if it is known. Raises LookupError if a running job's id stays unknown."""
        job = cgroup.location.job
        if isinstance(job, int):
            return job
        path = next(iter(cgroup.location.paths.values()))
        job_id = job_of_sluid(job, path, self._node.jobs.known_jobs(), self._machine)
        if job_id is None and not cgroup.is_new and step_daemon_pids(path):
            raise LookupError(_UNKNOWN_SLUID_PROBLEM)
        return job_id


def _describe(error: OSError | LookupError) -> str:
    """Return the message for a cgroup that cannot be read. It names no job, so that it is the same for all jobs."""
    if isinstance(error, OSError):
        return f"Cannot read {os.path.basename(error.filename or 'a file')} in a job's cgroup: {error.strerror}"
    return str(error)


def _add_up(first: JobCgroup, second: JobCgroup) -> JobCgroup:
    """Return the totals of two cgroups of one job. Their CPUs and stall times can overlap, so those are unknown."""
    total = JobCgroup(first.job_id)
    for name in _ADDED_FIELDS:
        values = getattr(first, name), getattr(second, name)
        if None not in values:
            setattr(total, name, round(sum(values), 3))
    return total
