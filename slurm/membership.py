"""The traces by which a process shows which Slurm job it belongs to."""

import re

# A user's own systemd can make cgroups of any name, but only below user.slice.
_CGROUP = re.compile(
    r"^[0-9]+:[^:\n]*:(?![^\n]*/user\.slice/)(?:/[^/\n]+)*?"
    r"(?:/slurm(?:_[^/\n]+)?/uid_[0-9]+|/(?:[^/\n]+_)?slurmstepd\.scope)"
    r"/(?:job_([0-9]{1,10})|(s[0-9A-HJKMNP-TV-Z]{13}))(?:/|$)",
    re.MULTILINE,
)
_TITLE = re.compile(rb"slurmstepd: \[([0-9]{1,10})\.")
_JOB_VARIABLE = re.compile(rb"(?:\A|\0)SLURM_(?:JOB_ID|JOBID)=([0-9]{1,10})(?=\0|\Z)")
_HET_VARIABLE = re.compile(rb"(?:\A|\0)SLURM_JOB_ID_HET_GROUP_[0-9]+=([0-9]{1,10})(?=\0|\Z)")

STEP_DAEMON = "slurmstepd"


def job_of_cgroup(text: str) -> int | str | None:
    """From `/proc/PID/cgroup`: the job's id, or from Slurm 26.05 on its SLUID."""
    match = _CGROUP.search(text) if "slurm" in text else None
    if match is None:
        return None
    return int(match[1]) if match[1] else match[2]


def job_of_title(cmdline: bytes) -> int | None:
    """From the title of a step daemon. Anyone can fake a title, so the caller checks that it is root's."""
    match = _TITLE.match(cmdline)
    return int(match[1]) if match else None


def jobs_of_environment(environ: bytes) -> list[int]:
    """What the environment claims. A het component carries its leader's id, so the other parts follow."""
    if b"SLURM_" not in environ or b"SLURM_SCRIPT_CONTEXT=" in environ:  # a prolog or epilog is the site's work
        return []
    found = _JOB_VARIABLE.findall(environ) + _HET_VARIABLE.findall(environ)
    return list(dict.fromkeys(job for job in map(int, found) if job))
