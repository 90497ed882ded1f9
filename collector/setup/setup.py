"""Setting up a site: its config, its other files and its directories. An existing config is never changed."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from collector.config.load import load
from collector.config.reference import example
from collector.config.site import Site
from collector.notify.checks import setup_instructions as mail_instructions
from collector.setup.accounts import Accounts
from collector.setup.directories import make_directories, make_public_directory, make_self_service_root
from collector.setup.files import CONFIG, HOOK, MAIL_SCRIPT, ONDEMAND_APP, installed_user, ondemand_files, site_files
from collector.setup.installed import InstalledFiles
from collector.setup.instructions import (
    file_instructions,
    ondemand_instructions,
    slurm_conf_instructions,
    systemd_instructions,
)
from collector.setup.self_service import check_is_free, self_service_instructions
from collector.times import LOCAL, parse_zone
from slurm.site import settings
from spool.durable import write_file
from spool.errors import UsageError


@dataclass(frozen=True)
class SetupOptions:
    """The command's options of the same names. The paths are absolute."""

    into: Path
    spool: Path | None
    self_service: Path | None
    user: str | None
    readers: str | None
    ondemand: bool
    refresh: bool


def set_up(site: Site, options: SetupOptions) -> Iterator[str]:
    """Set up a site, and yield the lines to print. If `into` already has a config, that config is used."""
    config = options.into / CONFIG
    for path in (options.into, site.root, options.spool, options.self_service):
        if path and not str(path).isprintable():
            raise UsageError(f"Invalid path {str(path)!r}. A systemd unit cannot contain control characters")
    if options.refresh:
        _check_was_set_up(config)
    if options.self_service:
        check_is_free(options.self_service)
    slurm_conf = _slurm_conf(site)
    accounts = _accounts(site, options, slurm_conf)
    if os.geteuid() not in (0, accounts.uid):
        raise UsageError(f"Only root can create directories for user {accounts.user}. Run setup as root")

    if os.path.lexists(config):
        yield f"Kept     {config}"
    else:
        text = _new_config(site, options)
        make_public_directory(options.into)
        write_file(config, text.encode(), 0o644, inherit_owner=False)
        yield f"Wrote    {config}"
    configured_site = _site_with_config(site, config)
    yield from _ignored_options(site, configured_site, options)
    site = configured_site

    files = _installed_files(site, options, accounts)
    yield from files.write(options.refresh)
    yield from make_directories(site, accounts, create_moved_spool=options.spool == site.store.spool.path)
    if options.self_service:
        yield from make_self_service_root(options.self_service, accounts)
        yield from self_service_instructions(site, config, options.self_service)
    yield from file_instructions(files)
    yield from slurm_conf_instructions(options.into / HOOK, slurm_conf)
    if slurm_conf.get("mailprog") != str(options.into / MAIL_SCRIPT):
        yield from mail_instructions(options.into / MAIL_SCRIPT)
    yield from systemd_instructions(files, accounts.user)
    if options.ondemand:
        yield from ondemand_instructions(options.into / ONDEMAND_APP)


def differences(site: Site, options: SetupOptions) -> list[str]:
    """Return lines that show how the installed files differ from those that `setup` would write. Nothing is changed."""
    config = options.into / CONFIG
    _check_was_set_up(config)
    accounts = _accounts(site, options, _slurm_conf(site))
    files = _installed_files(_site_with_config(site, config), options, accounts)
    return list(files.differences()) or [f"The files in {options.into} are up to date."]


def _check_was_set_up(config: Path) -> None:
    if not config.exists():
        raise UsageError(f"{config} does not exist. --diff and --refresh need the --into directory of an earlier setup")


def _slurm_conf(site: Site) -> dict[str, str]:
    """Return the settings of slurm.conf, or none if this machine cannot read it."""
    with suppress(OSError):
        if site.slurm_config:
            return settings(site.slurm_config)
    return {}


def _accounts(site: Site, options: SetupOptions, slurm_conf: dict[str, str]) -> Accounts:
    user = options.user or installed_user(options.into)
    return Accounts.look_up(user, options.readers, slurm_conf.get("slurmuser"), site.root)


def _site_with_config(site: Site, config: Path) -> Site:
    """Return the site as its services will see it: with this config, and without the command's options."""
    site = replace(site, config=load(config), config_path=config, cluster_option=None)
    return replace(site, root=site.path(site.config.root)) if site.config.root else site


def _ignored_options(requested: Site, configured: Site, options: SetupOptions) -> Iterator[str]:
    """Yield a note about each option that differs from the existing config."""
    for option, given, used in (
        ("--root", requested.root, configured.root),
        ("--cluster", requested.cluster_option, configured.cluster),
        ("--spool", options.spool, configured.store.spool.path),
    ):
        if given and given != used:
            yield f"Note     Ignored {option} {given}, because the existing config gives {used}"


def _installed_files(site: Site, options: SetupOptions, accounts: Accounts) -> InstalledFiles:
    texts = site_files(site, accounts, options.into)
    if options.ondemand or (options.into / ONDEMAND_APP).is_dir():
        texts |= ondemand_files(options.into / CONFIG)
    return InstalledFiles(site, options.into, texts)


def _new_config(site: Site, options: SetupOptions) -> str:
    values = {"root": str(site.root), "cluster": site.cluster, "timezone": _machine_zone_name()}
    if options.spool:
        values["folders.spool"] = str(options.spool)
    if options.self_service:
        values |= {"self_service.path": str(options.self_service), "self_service.access": "owner"}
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
