"""Questions about how Slurm is set up."""

import os
import re

from slurm.run import RunCommand
from spool.records.users import user_name
from spool.text import decode_text

HOOK_KEYS = ("Prolog", "Epilog", "PrologSlurmctld", "EpilogSlurmctld")


def _settings(output: bytes) -> dict[str, str]:
    """Newer releases number the scripts of a key, as in `Prolog[0]`."""
    return dict(re.findall(r"^(\w+)(?:\[\d+\])?\s*= (.*)$", decode_text(output), re.MULTILINE))


def running_config(run: RunCommand) -> dict[str, str]:
    """slurm.conf, as the controller has it. Raises SlurmError."""
    return _settings(run(["scontrol", "show", "config"]))


def hidden_by(config: dict[str, str], run: RunCommand) -> set[str]:
    """What that config's PrivateData hides from this account, such as `jobs`. Raises SlurmError."""
    private = set(config.get("PrivateData", "").strip().split(",")) & {"jobs", "nodes", "partitions"}
    user = user_name(os.geteuid())
    if not private or os.geteuid() == 0 or user == config.get("SlurmUser", "").partition("(")[0]:
        return set()
    level = run(["sacctmgr", "-nP", "show", "user", user, "format=adminlevel"]).strip()
    return set() if level in (b"Operator", b"Administrator") else private


def accounting_is_private(run: RunCommand) -> bool:
    """Whether sacct hides other users' jobs. slurmdbd.conf decides that, and not slurm.conf. Raises SlurmError."""
    if os.geteuid() == 0:
        return False
    _, _, of_slurmdbd = run(["sacctmgr", "show", "config"]).partition(b"SlurmDBD configuration")
    return "jobs" in hidden_by(_settings(of_slurmdbd), run)


def operator_advice(user: str) -> str:
    return f"Make it an operator: sacctmgr add user {user} account=root adminlevel=operator"
