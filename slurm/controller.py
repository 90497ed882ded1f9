"""Questions about how Slurm is set up."""

import re

from slurm.errors import SlurmError
from slurm.run import Run

HOOK_KEYS = ("Prolog", "Epilog", "PrologSlurmctld", "EpilogSlurmctld")


def running_config(run: Run) -> dict[str, str]:
    """Newer releases number the scripts of a key, as in `Prolog[0]`. Raises SlurmError."""
    text = run(["scontrol", "show", "config"]).decode(errors="replace")
    return dict(re.findall(r"^(\w+)(?:\[\d+\])?\s*= (.*)$", text, re.MULTILINE))


def is_operator(run: Run, user: str) -> bool:
    try:
        level = run(["sacctmgr", "-nP", "show", "user", user, "format=adminlevel"])
    except SlurmError:
        return False
    return level.strip() in (b"Operator", b"Administrator")
