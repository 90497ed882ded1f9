"""Querying the configuration of the running slurmctld and slurmdbd."""

import os
import re

from slurm import values
from slurm.run import RunCommand
from spool.records.users import user_name
from spool.text import decode_text

HOOK_KEYS = ("Prolog", "Epilog", "PrologSlurmctld", "EpilogSlurmctld")


def _parse_settings(output: bytes) -> dict[str, str]:
    """Parse the output of `show config`. Newer releases add an index to script keys, as in `Prolog[0]`."""
    return dict(re.findall(r"^(\w+)(?:\[\d+\])?\s*= (.*)$", decode_text(output), re.MULTILINE))


def running_config(run: RunCommand) -> dict[str, str]:
    """Return the slurm.conf settings that slurmctld is using. Raises SlurmError."""
    return _parse_settings(run(["scontrol", "show", "config"]))


def hidden_by(config: dict[str, str], run: RunCommand) -> set[str]:
    """Return what PrivateData in this config hides from the current user, such as `jobs`. Raises SlurmError."""
    private = set(config.get("PrivateData", "").strip().split(",")) & {"jobs", "nodes", "partitions"}
    user = user_name(os.geteuid())
    if not private or os.geteuid() == 0 or user == config.get("SlurmUser", "").partition("(")[0]:
        return set()
    admin_level = run(["sacctmgr", "-nP", "show", "user", user, "format=adminlevel"]).strip()
    return set() if admin_level in (b"Operator", b"Administrator") else private


def accounting_is_private(run: RunCommand) -> bool:
    """Return whether sacct hides other users' jobs from the current user. Raises SlurmError.

    That depends on PrivateData in slurmdbd.conf, not in slurm.conf.
    """
    if os.geteuid() == 0:
        return False
    return "jobs" in hidden_by(_slurmdbd_config(run), run)


def max_query_seconds(run: RunCommand) -> int | None:
    """Return slurmdbd's MaxQueryTimeRange, or None if it has none. Raises SlurmError."""
    try:
        return values.seconds(_slurmdbd_config(run).get("MaxQueryTimeRange", "").strip())
    except ValueError:
        return None


def _slurmdbd_config(run: RunCommand) -> dict[str, str]:
    _, _, slurmdbd_section = run(["sacctmgr", "show", "config"]).partition(b"SlurmDBD configuration")
    return _parse_settings(slurmdbd_section)


def operator_advice(user: str) -> str:
    """Return the advice for a user from whom PrivateData hides something."""
    return f"Make this user a Slurm operator: sacctmgr add user {user} account=root adminlevel=operator"
