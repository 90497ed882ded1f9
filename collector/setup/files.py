"""The text of a site's hook and units, with this installation's paths."""

import os
import re
import shlex
import shutil
import sys
from pathlib import Path
from string import Template

from collector.config.site import Site
from collector.setup.accounts import Accounts

HOOK = "jobspool-hook"
#: Inside the package when installed from a wheel, and beside it in a clone.
_PACKAGE = Path(__file__).parents[1]
_CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"
#: What ProtectSystem=full makes read-only.
_READ_ONLY = ("/usr", "/etc", "/boot")
#: What root needs in order to read every process and log, and to use directories that are not its own.
_ROOT_CAPABILITIES = "CAP_DAC_OVERRIDE CAP_DAC_READ_SEARCH CAP_SYS_PTRACE CAP_CHOWN CAP_FOWNER CAP_FSETID"


def _word(text: object, in_command: bool = False) -> str:
    """One word of a unit file."""
    escaped = re.sub(r'["\\]', r"\\\g<0>", str(text)).replace("%", "%%")
    escaped = escaped.replace("$", "$$") if in_command else escaped
    return escaped if re.fullmatch(r"[\w/.:=+-]+", escaped) else f'"{escaped}"'


def command() -> list[str]:
    script = Path(sys.executable).with_name("jobspool")
    return [str(script)] if script.exists() else [sys.executable, "-m", "collector"]


def site_files(site: Site, accounts: Accounts, config: Path) -> dict[str, str]:
    """By file name."""
    hook = (_CONF / HOOK).read_text()
    lines = f"outbox={shlex.quote(str(site.store.outbox.path))}\ncluster={site.cluster}"
    files = {HOOK: re.sub(r"(?ms)^# Slurm passes.*?^cluster=$", lambda _: lines, hook, count=1)}
    files |= {name: (_CONF / name).read_text() for name in ("jobspool-rules.yml", "jobspool-shards.sbatch")}

    store, textfile = site.store, site.config.health.textfile
    moved = [f.path for f in (store.outbox, store.spool, store.archive, store.rejected, store.state) if f.moved]
    written = [site.root, *moved, *([site.path(textfile).parent] if textfile else [])]
    writable = [path for path in written if any(map(path.is_relative_to, _READ_ONLY))]
    squeue = shutil.which("squeue", path=site.environ.get("PATH"))
    search = dict.fromkeys([*([os.path.dirname(squeue)] if squeue else []), "/usr/local/bin", "/usr/bin", "/bin"])
    environment = [f"PATH={':'.join(search)}", *([f"SLURM_CONF={site.slurm_config}"] if site.slurm_config else [])]
    values = {
        "command": " ".join(_word(word, in_command=True) for word in command()),
        "config": _word(config, in_command=True),
        "environment": " ".join(map(_word, environment)),
        "user": accounts.user,
        "capabilities": "" if accounts.uid else _ROOT_CAPABILITIES,
        "writable": " ".join(_word(f"-{path}") for path in writable),
    }
    values["hardening"] = Template((_CONF / "systemd/hardening.conf").read_text().rstrip()).substitute(values)
    for path in sorted(_CONF.glob("systemd/jobspool-*")):
        files[path.name] = Template(path.read_text()).substitute(values)
    return files
