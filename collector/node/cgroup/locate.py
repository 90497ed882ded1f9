"""Finding the cgroups of Slurm's jobs below `/sys/fs/cgroup`."""

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from collector.node.cgroup.files import subdirectories
from collector.node.machine import Machine
from slurm.membership import job_of_directory, node_of_v1_directory, node_of_v2_scope

_MOUNT = "/sys/fs/cgroup"
#: The cgroup v1 controllers that we read, each with the names under which it can be mounted.
#: `cpuacct` is first, so that a job's inode number changes only if its CPU time starts again.
_V1_MOUNTS = {"cpuacct": ["cpuacct", "cpu,cpuacct", "cpuacct,cpu"], "memory": ["memory"], "cpuset": ["cpuset"]}
#: The key in `JobLocation.paths` for cgroup v2, in which one directory has all controllers.
UNIFIED = "unified"
#: In a container that sees the host's cgroups, systemd and Slurm's scope are below the container's own cgroup.
_CONTAINER_CGROUP = re.compile(r"^0::(/[^.].*)/init\.scope$", re.MULTILINE)


class JobLocation(NamedTuple):
    """The directories of one job under one slurmd."""

    #: The job id, or the SLUID.
    job: int | str
    #: The job's directory for each controller.
    paths: dict[str, str]
    #: The inode number of the first directory. It changes when Slurm creates the cgroup again.
    inode: int

    @property
    def version(self) -> int:
        return 2 if UNIFIED in self.paths else 1


class _SlurmdDirectory(NamedTuple):
    """A directory in which one slurmd creates cgroups."""

    controller: str
    #: Slurm's name of the node. Empty unless Slurm was built to run several slurmd on one machine.
    node: str
    path: str


def find_jobs(machine: Machine, node: str) -> list[JobLocation]:
    """Return the jobs' cgroups, whether or not they have processes.

    If a machine runs several slurmd and one of them is called `node`, only the jobs of that one are returned.
    """
    mount = str(machine.path(_MOUNT))
    directories = list(_v2_directories(machine, mount)) or list(_v1_directories(mount))
    short_name = node.partition(".")[0]
    own_directories = [directory for directory in directories if directory.node in (node, short_name)]
    locations: dict[tuple[str, int | str], JobLocation] = {}
    for directory in own_directories or directories:
        for entry in _possible_jobs(directory):
            if job := job_of_directory(entry.name):
                location = locations.setdefault((directory.node, job), JobLocation(job, {}, entry.inode()))
                location.paths[directory.controller] = entry.path
    return list(locations.values())


def _v2_directories(machine: Machine, mount: str) -> Iterator[_SlurmdDirectory]:
    """Yield Slurm's scopes. They are in `system.slice`, or in the slice that `CgroupSlice` names."""
    slices = subdirectories(mount)
    if container := _CONTAINER_CGROUP.search(machine.read_or_empty("/proc/1/cgroup")):
        slices = subdirectories(mount + container[1]) or slices
    for parent in slices:
        # Other programs' slices may be closed to us. Jobs are never in the slice of users' own cgroups.
        is_candidate = parent.name.endswith(".slice") and parent.name != "user.slice"
        if is_candidate and (parent.name == "system.slice" or os.access(parent.path, os.R_OK)):
            for scope in subdirectories(parent.path):
                if (node := node_of_v2_scope(scope.name)) is not None:
                    yield _SlurmdDirectory(UNIFIED, node, scope.path)


def _v1_directories(mount: str) -> Iterator[_SlurmdDirectory]:
    """Yield Slurm's directory in each controller. With hybrid mounts too, these are the ones that Slurm uses."""
    for controller, names in _V1_MOUNTS.items():
        entries = next(filter(None, (subdirectories(f"{mount}/{name}") for name in names)), [])
        for entry in entries:
            if (node := node_of_v1_directory(entry.name)) is not None:
                yield _SlurmdDirectory(controller, node, entry.path)


def _possible_jobs(directory: _SlurmdDirectory) -> list[os.DirEntry[str]]:
    """Return the directories at the level of jobs. In cgroup v1, each user has a directory above them."""
    children = subdirectories(directory.path)
    if directory.controller == UNIFIED:
        return children
    users = [child for child in children if child.name.startswith("uid_")]
    return [entry for user in users for entry in subdirectories(user.path)]
