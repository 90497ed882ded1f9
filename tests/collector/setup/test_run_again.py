"""Running `setup` again: `--diff`, `--refresh`, and what it keeps of an earlier run."""

import grp
import os
import pwd
import re
import shutil
import stat
import subprocess
from pathlib import Path

import pytest

from collector.setup.installed import CHECKSUMS
from tests.support import COMMAND, need, need_root
from tests.testbed.releases import first_release_source

USER, READERS, SLURM_USER = "daemon", "games", "bin"
AGENT, COLLECT, SERVE = (f"jobspool-{name}.service" for name in ("agent", "collect", "serve"))


class SetupSite:
    """A site with awkward paths, and a directory of its own in place of /etc/systemd/system."""

    def __init__(self, directory):
        self.into, self.root, self.spool = directory / "e t c", directory / "100% o'dd $root", directory / "shared"
        self.systemd = directory / "systemd"
        self.systemd.mkdir()
        (directory / "squeue").touch(0o755)
        self.slurm_conf = directory / "slurm.conf"
        self.slurm_conf.write_text(f"ClusterName=fox\nSlurmUser={SLURM_USER}\n")
        self.with_slurm = [f"PATH={directory}", f"SLURM_CONF={self.slurm_conf}"]

    def create(self, source=None, user=USER):
        options = ["--root", self.root, "--spool", self.spool, "--user", user, "--readers", READERS]
        return self.setup(*options, source=source, variables=self.with_slurm)

    def setup(self, *arguments, source=None, variables=("PATH=/nowhere",), code=0):
        """By default it runs in a shell that cannot find Slurm, as under `sudo`."""
        mount = ["unshare", "-m", "sh", "-c", 'mount --bind "$0" /etc/systemd/system && exec "$@"', self.systemd]
        command = [*mount, "env", *variables, *COMMAND, "setup", "--into", self.into, *arguments]
        done = subprocess.run(command, cwd=source, capture_output=True, text=True)
        assert done.returncode == code and "Traceback" not in done.stderr, done.stderr
        return done.stdout + done.stderr

    def files(self):
        return {path.name: path.read_bytes() for path in self.into.glob("jobspool-*")}

    def copy_units(self):
        for path in [*self.into.glob("*.service"), *self.into.glob("*.timer")]:
            shutil.copy(path, self.systemd)


@pytest.fixture
def site(tmp_path):
    need_root()
    need("unshare", "systemd-analyze")
    return SetupSite(tmp_path)


@pytest.fixture(scope="module")
def first_release(tmp_path_factory):
    return first_release_source(tmp_path_factory.mktemp("release"))


def replace_in(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def names_in(printed, pattern):
    return {Path(path).name for path in re.findall(f"(?m)^{pattern}$", printed)}


@pytest.mark.parametrize("user", [USER, "root"])
def test_refresh_gives_a_site_of_release_0_1_the_files_of_a_new_site(site, first_release, user):
    site.create(first_release, user)
    config = site.into / "jobspool.toml"
    replace_in(config, "#textfile = ", "textfile = ")
    config_text, old = config.read_text(), site.files()
    hook = site.into / "jobspool-hook"
    shutil.chown(hook, group=SLURM_USER)
    hook.chmod(0o750)

    printed = site.setup("--diff")
    assert "\n-ProtectSystem=strict\n" in printed and "\n+ProtectSystem=full\n" in printed
    assert names_in(printed, "(.*) is missing") == {"jobspool-mail"} and site.files() == old
    outdated = names_in(printed, "(.*) is out of date")
    assert names_in(site.setup(), "Kept (.*), which is out of date") == outdated
    assert site.files().items() > old.items()

    assert names_in(site.setup("--refresh"), "Updated (.*)") == outdated
    assert site.setup("--diff") == f"The files in {site.into} are up to date.\n"
    assert config.read_text() == config_text
    assert (hook.group(), stat.S_IMODE(hook.stat().st_mode)) == (SLURM_USER, 0o750)
    refreshed = site.files()
    shutil.rmtree(site.into)
    site.create(user=user)
    assert refreshed == site.files()


def test_refresh_keeps_each_kind_of_edit_to_the_files_of_release_0_1(site, first_release):
    site.create(first_release)
    replace_in(site.into / "jobspool-hook", "\ncluster=fox\n", "\ncluster=other\n")
    replace_in(site.into / AGENT, f"User={USER}", "User=root")
    replace_in(site.into / COLLECT, " -/tmp", " -/tmp -/export")
    replace_in(site.into / SERVE, "\nCapabilityBoundingSet=\n", "\n")
    replace_in(site.into / "jobspool-ship.service", " ship ", " ship --node ctld ")
    with (site.into / "jobspool-rules.yml").open("ab") as rules:
        rules.write(b"# \xff\x1b[2J\n")
    link = site.into / "jobspool-shards.sbatch"
    link.symlink_to(link.rename(site.into / "managed"))
    edited = site.files()
    del edited["jobspool-ship.timer"]

    printed = site.setup("--refresh")
    assert len(names_in(printed, "Kept (.*), which has local changes")) == 7
    assert site.files().items() > edited.items() and link.is_symlink()
    differences = site.setup("--diff")
    assert "\n-cluster=other\n" in differences and "\n-# \\xff\\x1b[2J\n" in differences


def test_refresh_applies_a_changed_config_to_the_unedited_files(site):
    site.create()
    replace_in(site.into / "jobspool.toml", "#outbox = ", "outbox = ")
    replace_in(site.into / "jobspool-mail", "umask 027", "umask 007")
    printed = site.setup("--refresh")
    assert names_in(printed, "Updated (.*)") == {"jobspool-hook"}
    assert names_in(printed, "Kept (.*), which has local changes") == {"jobspool-mail"}
    assert b"\noutbox=/var/spool/jobspool\n" in site.files()["jobspool-hook"]

    (site.into / CHECKSUMS).write_bytes(b"\xff damaged")
    replace_in(site.into / "jobspool.toml", "\noutbox = ", "\n#outbox = ")
    assert "Updated" not in site.setup("--refresh")


def test_the_printed_commands_update_only_the_unedited_copies_of_the_units(site, first_release):
    site.create(first_release)
    site.copy_units()
    replace_in(site.systemd / AGENT, "#AmbientCapabilities=CAP_SYSLOG", "AmbientCapabilities=CAP_SYSLOG")
    replace_in(site.systemd / SERVE, "Environment=", "Environment=A=1 ")
    (site.systemd / "jobspool-ship.timer").unlink()
    (site.systemd / "jobspool-ship.timer").symlink_to("/dev/null")  # masked
    assert "    cp " not in site.setup()
    differences = site.setup("--diff")
    assert "\n-AmbientCapabilities=CAP_SYSLOG\n" in differences
    assert f"/etc/systemd/system/{COLLECT} is the same as {site.into / COLLECT}\n" in differences

    printed = site.setup("--refresh")
    assert names_in(printed, "    (/etc/systemd/system/.*)") == {AGENT, SERVE, "jobspool-ship.timer"}
    for command in re.findall("(?m)^    (cp .*) /etc/systemd/system/$", printed):
        subprocess.run(["sh", "-c", f'{command} "$0"', site.systemd], check=True)
    assert (site.systemd / COLLECT).read_bytes() == site.files()[COLLECT]
    assert "\nAmbientCapabilities=CAP_SYSLOG\n" in (site.systemd / AGENT).read_text()
    assert "    cp " not in site.setup()


def test_without_its_options_setup_advises_no_change_of_owner_and_new_directories_get_the_readers(site):
    site.create()
    assert (site.root / "outbox").owner() == SLURM_USER
    shutil.chown(site.root / "archive", group="staff")
    (site.root / "state").rmdir()
    assert "chown" not in site.setup("--spool", site.spool)
    assert ((site.root / "state").owner(), (site.root / "state").group()) == (USER, READERS)

    for unit in site.into.glob("*.service"):
        unit.unlink()
    assert "chown" not in site.setup()
    assert f"\nUser={USER}\n" in (site.into / AGENT).read_text()

    gid = grp.getgrnam(READERS).gr_gid
    assert re.findall(r"chgrp -R (\d+) .*/(\w+)'$", site.setup("--readers", READERS), re.M) == [(str(gid), "archive")]


def test_the_advice_for_a_wrong_owner_or_mode_keeps_the_readers(site):
    site.create()
    archive, state = site.root / "archive", site.root / "state"
    os.chown(archive, 0, 0)
    state.chmod(0o777)
    for command in re.findall("To fix that, run: (.*)", site.setup()):
        subprocess.run(command, shell=True, check=True)
    for path, mode in ((archive, 0o2750), (state, 0o2710)):
        assert (path.owner(), path.group(), stat.S_IMODE(path.stat().st_mode)) == (USER, READERS, mode)


def test_the_group_of_a_directory_that_setup_did_not_create_does_not_become_the_readers(site):
    site.root.mkdir()
    site.root.chmod(0o755)
    shutil.chown(site.root, USER, "users")
    site.setup("--root", site.root, "--user", USER, "--cluster", "lab")
    assert (site.root / "archive").stat().st_gid == pwd.getpwnam(USER).pw_gid


def test_setup_names_ignored_options_and_does_not_repeat_what_slurm_conf_has(site):
    lines = re.findall(r"(?m)^(?:Prolog|Epilog|MailProg)\w*=.*\n", site.create())
    site.into = site.into.rename(site.into.with_name("etc"))  # slurm.conf cannot hold a space
    site.slurm_conf.write_text("".join(lines).replace("e t c", "etc"))
    printed = site.setup("--cluster", "other", "--spool", site.spool, variables=site.with_slurm)
    assert re.findall("Ignored.*", printed) == ["Ignored --cluster other, because the existing config gives fox"]
    assert "already runs the hook" in printed and "Prolog=" not in printed and "MailProg=" not in printed


@pytest.mark.parametrize("option", ["--diff", "--refresh"])
def test_a_mistyped_directory_is_not_set_up_anew(site, option):
    assert "jobspool.toml does not exist" in site.setup(option, "--root", site.root, code=2)
    assert not site.into.exists() and not site.root.exists()


def test_setup_asks_only_for_the_lines_that_slurm_conf_and_its_scripts_lack(site, tmp_path):
    site.into = site.into.with_name("etc")
    hook, scripts = site.into / "jobspool-hook", tmp_path / "scripts"
    scripts.mkdir()
    (scripts / "prolog").write_text(f"#!/bin/sh\n{hook}\n")
    (scripts / "epilog").write_text(f"#!/bin/sh\n# {hook}\n")
    with site.slurm_conf.open("a") as conf:
        conf.write(f"Prolog={scripts}/pro*\nEpilog={scripts}/epilog\nPrologSlurmctld={hook}\nPrologFlags=Alloc\n")
    lines = re.findall(r"(?m)^ *(?:Prolog|Epilog)\w*=.*", site.create())
    assert lines == [f"EpilogSlurmctld={hook}", f"    Epilog={scripts}/epilog"]

    replace_in(scripts / "epilog", "# ", "")
    replace_in(site.slurm_conf, "PrologFlags", f"EpilogSlurmctld={hook}\nPrologFlags")
    printed = site.create()
    assert "already runs the hook" in printed and "PrologFlags" not in printed and "near the top" not in printed

    replace_in(site.slurm_conf, "=Alloc", "=Serial")
    assert re.findall(r"(?m)^ *(?:Prolog|Epilog)\w*=.*", site.create()) == ["PrologFlags=Serial,Alloc"]


def test_the_printed_commands_create_a_moved_outbox(site, tmp_path):
    site.create()
    outbox, config = tmp_path / "new place/outbox", site.into / "jobspool.toml"
    replace_in(config, '#outbox = "/var/spool/jobspool"', f'outbox = "{outbox}"')
    doctor = subprocess.run([*COMMAND, "doctor", "--config", config, "--format", "csv"], capture_output=True, text=True)
    (finding,) = re.findall("(?m)^outbox,.*", doctor.stdout)
    assert "`jobspool setup`" in finding and "touch" not in finding

    (command,) = re.findall("(?m)^Skipped .* run: (.*)", site.setup("--refresh", variables=site.with_slurm))
    assert not outbox.exists()
    subprocess.run(command, shell=True, check=True)
    assert (outbox.owner(), outbox.group(), stat.S_IMODE(outbox.stat().st_mode)) == (SLURM_USER, USER, 0o2770)
    assert f"Kept     {outbox}\n" in site.setup(variables=site.with_slurm)
