"""Writing what a site needs, and saying what is left to do. Nothing that exists is changed."""

import shlex
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from collector.config.load import load
from collector.config.reference import example
from collector.config.site import Site
from collector.setup.accounts import Accounts
from collector.setup.directories import make_directories, make_open_directory
from collector.setup.files import HOOK, command, site_files
from slurm.controller import HOOK_KEYS
from slurm.site import settings
from spool.durable import write_file
from spool.errors import UsageError

CONFIG = "jobspool.toml"


def set_up(site: Site, into: Path, spool: Path | None, user: str | None, readers: str | None) -> Iterator[str]:
    """Yields the lines to print. A config that is in `into` already is the one that counts."""
    slurm: dict[str, str] = {}
    with suppress(OSError):
        slurm = settings(site.slurm_config) if site.slurm_config else {}
    accounts = Accounts.named(user, readers, slurm.get("slurmuser"))
    config = into / CONFIG
    if any(not str(path).isprintable() for path in (into, site.root, spool)):
        raise UsageError("a path has a control character, which a unit file cannot hold")
    chosen = {"root": str(site.root), "cluster": site.cluster} | ({"folders.spool": str(spool)} if spool else {})
    make_open_directory(into)
    yield _write(config, site.config_path.read_text() if site.config_path == config else example(chosen))
    site = replace(site, config=load(config), config_path=config, cluster_option=None)
    site = replace(site, root=site.path(site.config.root) if site.config.root else site.root)
    for name, text in site_files(site, accounts, config).items():
        yield _write(into / name, text)
    yield from make_directories(site, accounts, {"spool"} if spool == site.store.spool.path else set())
    yield from _slurm_lines(into / HOOK, slurm)
    yield from _next_steps(into, accounts)


def _write(path: Path, text: str) -> str:
    if path.exists() or path.is_symlink():
        same = path.is_file() and path.read_bytes() == text.encode()
        return f"kept     {path}{'' if same else ', which differs from what would be written'}"
    write_file(path, text.encode(), 0o755 if path.name == HOOK else 0o644, give_away=False)
    return f"wrote    {path}"


def _slurm_lines(hook: Path, slurm: dict[str, str]) -> Iterator[str]:
    theirs = {key: slurm[key.lower()] for key in HOOK_KEYS if slurm.get(key.lower(), str(hook)) != str(hook)}
    flags = [flag for flag in slurm.get("prologflags", "").split(",") if flag]
    if not {"alloc", "contain", "x11"} & {flag.lower() for flag in flags}:
        flags.append("Alloc")
    yield "\nPut these lines in slurm.conf, and run `scontrol reconfigure`:\n"
    yield from (f"{key}={hook}" for key in HOOK_KEYS if key not in theirs)
    yield f"PrologFlags={','.join(flags)}"
    if theirs:
        yield "\nThe site has these hooks already. Keep their lines:\n"
        yield from (f"    {key}={script}" for key, script in theirs.items())
        yield "\nand add this line near the top of each script. It never fails, and prints nothing:\n"
        yield f"    {shlex.quote(str(hook))}"
    else:
        yield f"\nWhere a site has a hook already, keep its line, and have that script run {hook}."


def _next_steps(into: Path, accounts: Accounts) -> Iterator[str]:
    directory = shlex.quote(str(into))
    yield f"\nThen:\n\n    cp {directory}/jobspool-*.service {directory}/jobspool-*.timer /etc/systemd/system/"
    yield "    systemctl enable --now jobspool-collect.timer    # on the head node; or jobspool-serve.service"
    yield "    systemctl enable --now jobspool-agent.service    # on each node"
    yield "    systemctl enable --now jobspool-ship.timer       # on the controller, if it runs neither"
    yield f"    runuser -u {accounts.user} -- {shlex.join([*command(), 'doctor', '--config', str(into / CONFIG)])}"
