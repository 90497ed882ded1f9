"""The doctor's check that not every user can read a secret."""

import shlex
from collections.abc import Iterator
from pathlib import Path

from collector.config.secrets import keys_with_secrets, secret_files
from collector.config.site import Site
from collector.health.finding import Finding
from collector.health.status import WARNING
from spool.background import BackgroundCall
from spool.modes import is_world_readable

_TIMEOUT_SECONDS = 10


def check_secrets(site: Site) -> Iterator[Finding]:
    """Yield a warning for each secret that every user can read. No message repeats a secret."""
    if site.config_path and _is_exposed(site.config_path):
        for key in keys_with_secrets(site.config):
            detail = f"{key} seems to contain a secret, and every user can read {site.config_path}"
            yield Finding("secrets", WARNING, detail, "Move the secret to a private file, and then change it.")
    for key, file in secret_files(site.config).items():
        path = site.path(file)
        if _is_exposed(path):
            yield Finding(
                "secrets", WARNING, f"Every user can read {path} ({key})", f"chmod o= {shlex.quote(str(path))}"
            )


def _is_exposed(path: Path) -> bool:
    try:
        return BackgroundCall(lambda: is_world_readable(path)).result(_TIMEOUT_SECONDS)
    except OSError:  # it is missing, out of our own reach, or on a mount that hangs
        return False
