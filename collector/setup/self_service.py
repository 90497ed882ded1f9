"""The part of `setup` for the self-service directories."""

import json
import os
import re
import shlex
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from collector.config.secrets import keys_with_secrets
from collector.config.site import SYSTEM_CONFIG, Site
from collector.self_service.root import root_at
from spool.errors import UsageError
from spool.modes import closed_parent
from spool.text import decode_file

_TABLE_HEADER = re.compile(r"^\s*\[\s*self_service\s*\]", re.MULTILINE)


def check_is_free(path: Path) -> None:
    """Raise UsageError if the directory is in use for something else. Its owner and mode would have to change."""
    with suppress(FileNotFoundError, PermissionError):  # on NFS with root_squash, root cannot list it
        names = set(os.listdir(path)) - {"lost+found"}
        if names and root_at(path).marker.name not in names:
            raise UsageError(f"{path} is not empty. Give --self-service a new directory, such as {path / 'users'}")


def self_service_instructions(site: Site, config: Path, path: Path) -> Iterator[str]:
    """Yield what remains to be done until users can see their jobs in the directory at `path`."""
    yield from _config_lines(site, config, path)
    yield from _permission_lines(site, config, path)
    if config == SYSTEM_CONFIG:
        yield f"\nFor self-service, the login nodes need jobspool, a copy of {config}, and {path} mounted."
    else:
        yield f"\nFor self-service, the login nodes need jobspool, {path} mounted, and this in users' environment:\n"
        yield f"    export JOBSPOOL_CONFIG={shlex.quote(str(config))}"


def _config_lines(site: Site, config: Path, path: Path) -> Iterator[str]:
    configured = site.config.self_service.path
    if configured and site.path(configured) == path:
        return
    if configured:
        old_path = site.path(configured)
        yield f"\nDelete {old_path}. In {config}, replace `path` under [self_service] with this line:\n"
    elif _TABLE_HEADER.search(decode_file(config.read_bytes())):
        yield f"\nTo turn self-service on, add this line to {config}, directly below [self_service]:\n"
    else:
        yield f"\nTo turn self-service on, add these lines at the end of {config}:\n"
        yield "    [self_service]"
    yield f"    path = {json.dumps(str(path), ensure_ascii=False)}"


def _permission_lines(site: Site, config: Path, path: Path) -> Iterator[str]:
    if keys := keys_with_secrets(site.config):
        yield f"\nUsers must be able to read {config}. First move the secrets in these keys to private files:\n"
        yield from (f"    {key}" for key in keys)
    closed_parents = dict.fromkeys([closed_parent(config), closed_parent(path)])
    commands = [["chmod", "o+x", str(parent)] for parent in closed_parents if parent]
    if not config.stat().st_mode & stat.S_IROTH:
        commands.append(["chmod", "o+r", str(config)])
    if commands:
        yield "\nNot all users can read the config or reach their directories. To allow that, run:\n"
        yield from (f"    {shlex.join(command)}" for command in commands)
