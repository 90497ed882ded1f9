"""Writing a site's files, and printing the steps that remain. Existing files are never changed."""

import shlex
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from collector.config.load import load
from collector.config.reference import example
from collector.config.site import Site
from collector.notify.checks import setup_instructions
from collector.setup.accounts import Accounts
from collector.setup.directories import make_directories, make_public_directory, make_self_service_root
from collector.setup.files import (
    EXECUTABLES,
    HOOK,
    MAIL_SCRIPT,
    ONDEMAND_APP,
    jobspool_command,
    ondemand_files,
    site_files,
)
from collector.setup.self_service import check_is_free, self_service_instructions
from collector.times import LOCAL, parse_zone
from slurm.controller import HOOK_KEYS
from slurm.site import settings
from spool.durable import write_file
from spool.errors import UsageError

CONFIG = "jobspool.toml"


def set_up(
    site: Site,
    into: Path,
    spool: Path | None,
    user: str | None,
    readers: str | None,
    self_service: Path | None,
    ondemand: bool,
) -> Iterator[str]:
    """Set up a site, and yield the lines to print. If `into` already has a config, that config is used."""
    slurm_conf: dict[str, str] = {}
    with suppress(OSError):
        slurm_conf = settings(site.slurm_config) if site.slurm_config else {}
    accounts = Accounts.look_up(user, readers, slurm_conf.get("slurmuser"))
    config = into / CONFIG
    for path in (into, site.root, spool, self_service):
        if not str(path).isprintable():
            raise UsageError(f"Invalid path {str(path)!r}. A systemd unit cannot contain control characters")
    if self_service:
        check_is_free(self_service)
    config_text = site.config_path.read_text() if site.config_path == config else _new_config(site, spool, self_service)
    make_public_directory(into)
    yield _write_unless_present(config, config_text, 0o644)
    site = replace(site, config=load(config), config_path=config, cluster_option=None)
    site = replace(site, root=site.path(site.config.root) if site.config.root else site.root)
    files = site_files(site, accounts, config)
    if ondemand:
        files |= ondemand_files(config)
    for name, text in files.items():
        yield _write_unless_present(into / name, text, 0o755 if name in EXECUTABLES else 0o644)
    yield from make_directories(site, accounts, {"spool"} if spool == site.store.spool.path else set())
    if self_service:
        yield from make_self_service_root(self_service, accounts)
        yield from self_service_instructions(site, config, self_service)
    yield from _slurm_conf_instructions(into / HOOK, slurm_conf)
    yield from setup_instructions(into / MAIL_SCRIPT)
    yield from _systemd_instructions(into, accounts)
    if ondemand:
        yield from _ondemand_instructions(into / ONDEMAND_APP)


def _new_config(site: Site, spool: Path | None, self_service: Path | None) -> str:
    values = {"root": str(site.root), "cluster": site.cluster, "timezone": _machine_zone_name()}
    if spool:
        values["folders.spool"] = str(spool)
    if self_service:
        values |= {"self_service.path": str(self_service), "self_service.access": "owner"}
    return example(values)


def _machine_zone_name() -> str:
    """Return the name of this machine's time zone, such as `Europe/Oslo`, or `local` if it has no valid name."""
    import tzlocal

    try:
        name = tzlocal.get_localzone_name() or LOCAL
        parse_zone(name)
    except (LookupError, ValueError, OSError):  # the machine's settings conflict, or name an unknown zone
        return LOCAL
    return name


def _write_unless_present(path: Path, text: str, mode: int) -> str:
    """Write the file if it does not exist, and return the line to print."""
    if path.exists() or path.is_symlink():
        if path.is_file() and path.read_bytes() == text.encode():
            return f"Kept     {path}"
        return f"Kept     {path}, but it differs from the file that setup would write"
    make_public_directory(path.parent)
    write_file(path, text.encode(), mode, inherit_owner=False)
    return f"Wrote    {path}"


def _slurm_conf_instructions(hook: Path, slurm_conf: dict[str, str]) -> Iterator[str]:
    existing_scripts = {}
    for key in HOOK_KEYS:
        script = slurm_conf.get(key.lower())
        if script is not None and script != str(hook):
            existing_scripts[key] = script
    flags = [flag for flag in slurm_conf.get("prologflags", "").split(",") if flag]
    if not {"alloc", "contain", "x11"} & {flag.lower() for flag in flags}:  # Contain and X11 imply Alloc
        flags.append("Alloc")
    yield "\nAdd these lines to slurm.conf, and run `scontrol reconfigure`:\n"
    yield from (f"{key}={hook}" for key in HOOK_KEYS if key not in existing_scripts)
    yield f"PrologFlags={','.join(flags)}"
    if existing_scripts:
        yield "\nslurm.conf already has these prolog or epilog scripts. Keep their lines:\n"
        yield from (f"    {key}={script}" for key, script in existing_scripts.items())
        yield "\nAdd this line near the top of each of those scripts. It never fails, and prints nothing:\n"
        yield f"    {shlex.quote(str(hook))}"
    else:
        yield f"\nIf you already have a prolog or epilog script, keep its line, and run {hook} from that script."


def _systemd_instructions(into: Path, accounts: Accounts) -> Iterator[str]:
    directory = shlex.quote(str(into))
    doctor = shlex.join([*jobspool_command(), "doctor", "--config", str(into / CONFIG)])
    yield "\nThen start the services, and check the installation:\n"
    yield f"    cp {directory}/jobspool-*.service {directory}/jobspool-*.timer /etc/systemd/system/"
    yield "    systemctl enable --now jobspool-collect.timer    # on the head node; or jobspool-serve.service"
    yield "    systemctl enable --now jobspool-agent.service    # on each node"
    yield "    systemctl enable --now jobspool-ship.timer       # on the controller, if it runs none of those"
    yield f"    runuser -u {accounts.user} -- {doctor}"


def _ondemand_instructions(app: Path) -> Iterator[str]:
    yield "\nThe Open OnDemand server needs jobspool with the `web` extra, at the same path as on this machine."
    yield f"Copy {app.parent} to it too, and run there:\n"
    yield f"    cp -rpT {shlex.quote(str(app))} /var/www/ood/apps/sys/jobspool"
