"""Finding a Slurm job from the name of a cgroup, or from a process's cgroup, title or environment."""

import re

# Paths below user.slice are ignored, because a user's own systemd can create cgroups of any name there.
_CGROUP = re.compile(
    r"^[0-9]+:[^:\n]*:(?![^\n]*/user\.slice/)(?:/[^/\n]+)*?"
    r"(?:/slurm(?:_[^/\n]+)?/uid_[0-9]+|/(?:[^/\n]+_)?slurmstepd\.scope)"
    r"/(?:job_([0-9]{1,10})|(s[0-9A-HJKMNP-TV-Z]{13}))(?:/|$)",
    re.MULTILINE,
)
_STEP_DAEMON_TITLE = re.compile(rb"slurmstepd: \[([0-9]{1,10})\.")
_JOB_VARIABLE = re.compile(rb"(?:\A|\0)SLURM_(?:JOB_ID|JOBID)=([0-9]{1,10})(?=\0|\Z)")
_HET_JOB_VARIABLE = re.compile(rb"(?:\A|\0)SLURM_JOB_ID_HET_GROUP_[0-9]+=([0-9]{1,10})(?=\0|\Z)")
_JOB_DIRECTORY = re.compile(r"job_([0-9]{1,10})|(s[0-9A-HJKMNP-TV-Z]{13})")
_V1_DIRECTORY = re.compile(r"slurm(?:_(.+))?")
_V2_SCOPE = re.compile(r"(?:(.+)_)?slurmstepd\.scope")

STEP_DAEMON = "slurmstepd"


def job_of_cgroup(text: str) -> int | str | None:
    """Return the job id in the text of `/proc/PID/cgroup`. From Slurm 26.05 on, it is the job's SLUID."""
    match = _CGROUP.search(text) if "slurm" in text else None
    if match is None:
        return None
    return int(match[1]) if match[1] else match[2]


def job_of_directory(name: str) -> int | str | None:
    """Return the job id or the SLUID that names a job's cgroup, or None for any other name."""
    match = _JOB_DIRECTORY.fullmatch(name)
    if match is None:
        return None
    return int(match[1]) if match[1] else match[2]


def node_of_v1_directory(name: str) -> str | None:
    """Return NODE for the cgroup `slurm_NODE`, "" for `slurm`, and None for any other name."""
    match = _V1_DIRECTORY.fullmatch(name)
    return (match[1] or "") if match else None


def node_of_v2_scope(name: str) -> str | None:
    """Return NODE for the cgroup `NODE_slurmstepd.scope`, "" for `slurmstepd.scope`, and None for any other name."""
    match = _V2_SCOPE.fullmatch(name)
    return (match[1] or "") if match else None


def job_of_title(cmdline: bytes) -> int | None:
    """Return the job id in slurmstepd's title. Anyone can fake a title, so the caller must check that root owns it."""
    match = _STEP_DAEMON_TITLE.match(cmdline)
    return int(match[1]) if match else None


def jobs_of_environment(environ: bytes) -> list[int]:
    """Return the job ids in a process's environment, with SLURM_JOB_ID first.

    A component of a heterogeneous job has the leader's id there, so the ids of the other components follow.
    """
    if b"SLURM_" not in environ or b"SLURM_SCRIPT_CONTEXT=" in environ:  # a prolog or epilog is not part of the job
        return []
    found = _JOB_VARIABLE.findall(environ) + _HET_JOB_VARIABLE.findall(environ)
    return list(dict.fromkeys(job for job in map(int, found) if job))
