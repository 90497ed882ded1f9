"""Debian's Apache, with or without Passenger, on 127.0.0.1 as an unprivileged user."""

import pwd
import shlex
import shutil
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.support import REPO, missing, need, need_root
from tests.testbed.servers import free_ports, running_daemon

USER = "daemon"
_MODULES = Path("/usr/lib/apache2/modules")


@contextmanager
def public_directory():
    """Yield a directory that USER can enter, unlike pytest's. Its path is short enough for Unix sockets."""
    with tempfile.TemporaryDirectory(prefix="jobspool-") as name:
        Path(name).chmod(0o755)
        yield Path(name)


def passenger_config(directory, app, prefix):
    """Return the lines that run the app under a URL prefix, with the settings of OnDemand's per-user server."""
    return f"""
        PassengerRoot /usr/lib/ruby/vendor_ruby/phusion_passenger/locations.ini
        PassengerDisableSecurityUpdateCheck on
        PassengerDisableAnonymousTelemetry on
        PassengerInstanceRegistryDir {directory}/apache
        PassengerUserSwitching off
        PassengerDefaultUser {USER}
        PassengerLoadShellEnvvars off
        PassengerSpawnMethod direct
        PassengerMaxInstancesPerApp 1
        PassengerStatThrottleRate 0
        Alias {prefix} {app}/public
        <Location {prefix}>
            PassengerBaseURI {prefix}
            PassengerAppRoot {app}
            PassengerPython {app}/bin/python
        </Location>
    """


def _as_user(scratch):
    """Return a command prefix that runs as USER in new namespaces, so that all its processes end with it.

    Python and this clone may be in directories that only root can enter. In the namespace, USER can read them.
    """
    script = []
    covered = set()
    moves = []
    for number, path in enumerate(sorted({Path(sys.base_prefix), Path(sys.prefix), REPO})):
        if closed := [parent for parent in reversed(path.parents) if not parent.stat().st_mode & 0o001]:
            held = scratch / f"held{number}"
            script += [["mkdir", held], ["mount", "--bind", path, held]]
            covered.add(closed[0])
            moves += [["mkdir", "-p", path], ["mount", "--move", held, path]]
    script += [["mount", "-t", "tmpfs", "-o", "mode=755", "none", directory] for directory in covered]
    lines = ["umask 022", *(shlex.join(map(str, command)) for command in script + moves), '"$@"']
    namespaces = ["unshare", "--mount-proc", "--pid", "--kill-child", "sh", "-ec", "\n".join(lines), "sh"]
    return [*namespaces, "setpriv", "--reuid", USER, "--regid", str(pwd.getpwnam(USER).pw_gid), "--clear-groups"]


@contextmanager
def running_apache(directory, modules, config):
    """Yield the port. `directory` is a `public_directory`, and the log is `apache/error.log` in it."""
    need_root()
    need("apache2")
    own = directory / "apache"
    own.mkdir()
    shutil.chown(own, USER)
    (port,) = free_ports(1)
    lines = [f"Listen 127.0.0.1:{port}", "ServerName localhost", f"DocumentRoot {own}", "PidFile apache.pid"]
    lines += ["DefaultRuntimeDir .", "ErrorLog error.log"]
    for name in ("mpm_event", "authz_core", *modules):
        if not (_MODULES / f"mod_{name}.so").exists():
            missing(f"Apache's mod_{name} is not installed")
        lines.append(f"LoadModule {name}_module {_MODULES}/mod_{name}.so")
    (own / "apache.conf").write_text("\n".join([*lines, config]))
    apache = ["env", f"TMPDIR={own}", "/usr/sbin/apache2", "-d", own, "-f", "apache.conf", "-D", "FOREGROUND"]
    with running_daemon([*_as_user(own), *apache], own, port):
        yield port
