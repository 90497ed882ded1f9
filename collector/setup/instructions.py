"""The steps that `setup` leaves to the administrator."""

import glob
import shlex
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from collector.setup.files import CONFIG, jobspool_command
from collector.setup.installed import SYSTEMD_DIRECTORY, FileState, InstalledFiles
from slurm.controller import HOOK_KEYS
from spool.text import decode_text


def file_instructions(files: InstalledFiles) -> Iterator[str]:
    """Yield what to do about the files that are not up to date."""
    states = files.states().values()
    if FileState.OUTDATED in states:
        yield "\nTo update the files that are out of date, run setup with --refresh. --diff shows what would change."
    if FileState.EDITED in states:
        yield "\nsetup never replaces a file that has local changes. To see the differences, run setup with --diff."
        yield "To get the new version, move the file away, run setup again, and repeat your changes."


def slurm_conf_instructions(hook: Path, slurm_conf: dict[str, str]) -> Iterator[str]:
    """Yield the lines that slurm.conf and the site's own scripts still need."""
    scripts = {key: slurm_conf[key.lower()] for key in HOOK_KEYS if key.lower() in slurm_conf}
    scripts_to_edit = {key: script for key, script in scripts.items() if not _runs_hook(script, hook)}
    new_lines = [f"{key}={hook}" for key in HOOK_KEYS if key not in scripts]
    flags = [flag for flag in slurm_conf.get("prologflags", "").split(",") if flag]
    if not {"alloc", "contain", "x11"} & {flag.lower() for flag in flags}:  # Contain and X11 imply Alloc
        new_lines.append(f"PrologFlags={','.join([*flags, 'Alloc'])}")
    if new_lines:
        yield "\nAdd these lines to slurm.conf, and run `scontrol reconfigure`:\n"
        yield from new_lines
    if scripts_to_edit:
        yield "\nslurm.conf already has these prolog or epilog scripts. Keep their lines:\n"
        yield from (f"    {key}={script}" for key, script in scripts_to_edit.items())
        yield "\nAdd this line near the top of each of those scripts. It never fails, and prints nothing:\n"
        yield f"    {shlex.quote(str(hook))}"
    elif not new_lines:
        yield "\nslurm.conf already runs the hook."
    elif not scripts:
        yield f"\nIf you already have a prolog or epilog script, keep its line, and run {hook} from that script."


def _runs_hook(script: str, hook: Path) -> bool:
    """Return whether a script is the hook, or names it outside a comment. Slurm also accepts a glob pattern."""
    if script == str(hook):
        return True
    for path in glob.glob(script):
        with suppress(OSError):
            for line in decode_text(Path(path).read_bytes()).splitlines():
                if str(hook) in line.partition("#")[0]:
                    return True
    return False


def systemd_instructions(files: InstalledFiles, user: str) -> Iterator[str]:
    """Yield the commands that install the units, or that update systemd's copies of them, and check the result."""
    if files.systemd_states():
        yield from _unit_update_instructions(files)
        yield "\nTo check the installation, run:\n"
    else:
        directory = shlex.quote(str(files.directory))
        yield "\nThen start the services, and check the installation:\n"
        yield f"    cp {directory}/jobspool-*.service {directory}/jobspool-*.timer {SYSTEMD_DIRECTORY}/"
        yield "    systemctl enable --now jobspool-collect.timer    # on the head node; or jobspool-serve.service"
        yield "    systemctl enable --now jobspool-agent.service    # on each node"
        yield "    systemctl enable --now jobspool-ship.timer       # on the controller, if it runs none of those"
    doctor = [*jobspool_command(), "doctor", "--config", str(files.directory / CONFIG)]
    yield f"    {shlex.join(['runuser', '-u', user, '--', *doctor])}"


def _unit_update_instructions(files: InstalledFiles) -> Iterator[str]:
    """Yield commands that update systemd's copies. They overwrite no copy that the site has edited."""
    own_states = files.states()
    to_copy = []
    edited = []
    for name, state in files.systemd_states().items():
        if state is FileState.EDITED:
            edited.append(name)
        elif state is FileState.OUTDATED and own_states[name] is not FileState.OUTDATED:
            to_copy.append(name)
    if to_copy:
        yield "\nsystemd has older copies of the units. To update them, run:\n"
        yield from (
            f"    {shlex.join(['cp', str(files.directory / name), f'{SYSTEMD_DIRECTORY}/'])}" for name in to_copy
        )
        yield "    systemctl daemon-reload"
        yield "    systemctl try-restart jobspool-serve.service jobspool-agent.service"
    if edited:
        yield "\nThese units of systemd have local changes. Compare them with --diff before you replace them:\n"
        yield from (f"    {SYSTEMD_DIRECTORY / name}" for name in edited)


def ondemand_instructions(app: Path) -> Iterator[str]:
    yield "\nThe Open OnDemand server needs jobspool with the `web` extra, at the same path as on this machine."
    yield f"Copy {app.parent} to it too, and run there:\n"
    yield f"    cp -rpT {shlex.quote(str(app))} /var/www/ood/apps/sys/jobspool"
