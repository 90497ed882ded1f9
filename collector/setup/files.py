"""The text of a site's scripts, systemd units and OnDemand app: the templates in `conf/`, with this site's paths."""

import os
import re
import shlex
import shutil
import sys
from pathlib import Path
from string import Template

from collector.config.site import Site
from collector.setup.accounts import Accounts
from spool.text import decode_text

CONFIG = "jobspool.toml"
HOOK = "jobspool-hook"
MAIL_SCRIPT = "jobspool-mail"
#: The files that Slurm runs.
_SCRIPTS = (HOOK, MAIL_SCRIPT)
ONDEMAND_APP = "ondemand"
_ONDEMAND_PYTHON = f"{ONDEMAND_APP}/bin/python"
EXECUTABLES = (*_SCRIPTS, _ONDEMAND_PYTHON)
_PACKAGE = Path(__file__).parents[1]
#: `conf/` is inside the package when that is installed from a wheel, and next to it in a source checkout.
_CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"
#: The default settings at the top of each script, with their comments.
_SCRIPT_SETTINGS = re.compile(r"(?ms)^# Slurm passes.*?^cluster=$")
#: The directories that ProtectSystem=full makes read-only.
_READ_ONLY = ("/usr", "/etc", "/boot")
#: What root needs to read every process and log, and to use directories that it does not own.
_ROOT_CAPABILITIES = "CAP_DAC_OVERRIDE CAP_DAC_READ_SEARCH CAP_SYS_PTRACE CAP_CHOWN CAP_FOWNER CAP_FSETID"


def quote_for_unit(text: object, in_command: bool = False) -> str:
    """Quote a text as one word of a systemd unit file. In a command line, `$` must be escaped too."""
    escaped = re.sub(r'["\\]', r"\\\g<0>", str(text)).replace("%", "%%")
    if in_command:
        escaped = escaped.replace("$", "$$")
    return escaped if re.fullmatch(r"[\w/.:=+-]+", escaped) else f'"{escaped}"'


def jobspool_command() -> list[str]:
    """Return the command that runs this installation of jobspool."""
    script = Path(sys.executable).with_name("jobspool")
    return [str(script)] if script.exists() else [sys.executable, "-m", "collector"]


def is_unit(name: str) -> bool:
    return name.endswith((".service", ".timer"))


def site_files(site: Site, accounts: Accounts, into: Path) -> dict[str, str]:
    """Return the text of each file that `setup` writes to `into`, by file name. The config is not included."""
    files = {name: _script(site, name) for name in _SCRIPTS}
    for name in ("jobspool-rules.yml", "jobspool-shards.sbatch"):
        files[name] = (_CONF / name).read_text()
    return files | _units(site, accounts, into)


def _script(site: Site, name: str) -> str:
    settings = f"outbox={shlex.quote(str(site.store.outbox.path))}\ncluster={site.cluster}"
    return _SCRIPT_SETTINGS.sub(lambda _: settings, (_CONF / name).read_text(), count=1)


def _units(site: Site, accounts: Accounts, into: Path) -> dict[str, str]:
    """Return the text of each unit.

    An existing unit keeps its `Environment`, because `setup` may now run in a shell that cannot find Slurm.
    """
    writable = [path for path in written_directories(site) if any(map(path.is_relative_to, _READ_ONLY))]
    values = {
        "command": " ".join(quote_for_unit(word, in_command=True) for word in jobspool_command()),
        "config": quote_for_unit(into / CONFIG, in_command=True),
        "user": accounts.user,
        "capabilities": _ROOT_CAPABILITIES if accounts.uid == 0 else "",
        "writable": " ".join(quote_for_unit(f"-{path}") for path in writable),
    }
    values["hardening"] = Template((_CONF / "systemd/hardening.conf").read_text().rstrip()).substitute(values)
    new_environment = " ".join(map(quote_for_unit, _unit_environment(site)))
    units = {}
    for template in sorted(_CONF.glob("systemd/jobspool-*")):
        environment = _unit_setting(into / template.name, "Environment") or new_environment
        units[template.name] = Template(template.read_text()).substitute(values, environment=environment)
    return units


def installed_user(into: Path) -> str | None:
    """Return the service account of an earlier `setup`, or None if `into` has no unit that names it."""
    user = _unit_setting(into / "jobspool-collect.service", "User")
    return user if user and user.isprintable() else None


def _unit_setting(unit: Path, key: str) -> str | None:
    """Return the first value of a setting in a unit file. Return None if there is no such file or setting."""
    if not unit.is_file():
        return None
    match = re.search(rf"(?m)^{key}=(.*\S)", decode_text(unit.read_bytes()))
    return match[1] if match else None


def ondemand_files(config: Path) -> dict[str, str]:
    """Return the text of each file of the Open OnDemand app, by relative path."""
    names = (f"{ONDEMAND_APP}/manifest.yml", f"{ONDEMAND_APP}/passenger_wsgi.py")
    files = {name: (_CONF / name).read_text() for name in names}
    files[_ONDEMAND_PYTHON] = Template((_CONF / _ONDEMAND_PYTHON).read_text()).substitute(
        config=shlex.quote(str(config)),
        python=shlex.quote(sys.executable),
    )
    return files


def written_directories(site: Site) -> list[Path]:
    """Return the directories that jobspool writes to. The first one is the root."""
    store = site.store
    written = [site.root]
    for directory in (store.outbox, store.spool, store.archive, store.rejected, store.state):
        if directory.moved:
            written.append(directory.path)
    if textfile := site.config.health.textfile:
        written.append(site.path(textfile).parent)
    if self_service := site.config.self_service.path:
        written.append(site.path(self_service))
    return written


def _unit_environment(site: Site) -> list[str]:
    """Return the variables that a unit needs to find Slurm's commands and config, as `NAME=value`."""
    search_path = ["/usr/local/bin", "/usr/bin", "/bin"]
    if squeue := shutil.which("squeue", path=site.environ.get("PATH")):
        search_path.insert(0, os.path.dirname(squeue))
    variables = [f"PATH={':'.join(dict.fromkeys(search_path))}"]
    if site.slurm_config:
        variables.append(f"SLURM_CONF={site.slurm_config}")
    return variables
