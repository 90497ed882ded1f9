"""The readers' group, with real unprivileged accounts: adding it later, and what those outside it are told."""

import grp
import os
import re
import stat
import subprocess
import time

import pytest

from collector.cli.reading import open_archive
from collector.reading import can_read_archive
from spool.errors import JobspoolError
from tests.collector.self_service.access_site import ANN, SERVICE_USER, access_site
from tests.support import COMMAND, drop, sample

READERS = "games"
#: `run_as` uses this number as both the uid and the gid.
READER = grp.getgrnam(READERS).gr_gid


@pytest.fixture
def site():
    """A site without readers. It has a moved spool, a sealed hour, an unsealed one and a rejected line."""
    with access_site() as site:
        site.config.write_text('cluster = "lab"\nroot = "data"\nfolders.spool = "spool"\nslurm.enabled = false\n')
        setup(site, "--user", SERVICE_USER, "--spool", site.directory / "spool")
        for name, seconds in (("old.jsonl", time.time() - 86400), ("new.jsonl", time.time())):
            path = drop(site.directory, "c1", name, sample("c1", seconds), b"junk")
            subprocess.run(["chown", "-R", f"{SERVICE_USER}:", path.parent], check=True)
            path.parent.chmod(0o2750)
            assert subprocess.run([*COMMAND, "collect", "--config", site.config]).returncode == 3
        yield site


def setup(site, *options):
    command = [*COMMAND, "setup", "--into", site.directory, *options]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def run_fixes(printed):
    for command in re.findall("To fix that, run: (.*)", printed):
        subprocess.run(command, shell=True, check=True)


def test_the_printed_commands_let_in_readers_who_are_added_later_and_private_files_stay_private(site):
    data = site.directory / "data"
    paths = [*site.directory.glob("spool/**/*"), *data.glob("*/**/*")]
    modes = {path: path.stat().st_mode for path in paths}
    private = {path for path in paths if not modes[path] & stat.S_IRGRP or path.is_relative_to(data / "outbox")}
    assert {path.relative_to(data).parts[0] for path in private} >= {"state", "rejected"}
    assert data / "state/jobs.db" in set(paths) - private

    run_fixes(setup(site, "--readers", READERS))
    readable = site.users.run_as(READER, lambda: {path for path in paths if os.access(path, os.R_OK)})
    assert readable == set(paths) - private
    assert {path: path.stat().st_mode for path in paths} == modes
    assert (data / "outbox").group() == (data / "rejected").group() == SERVICE_USER
    assert "To fix that" not in setup(site, "--readers", READERS)


def test_a_user_outside_the_readers_group_is_told_its_name(site):
    run_fixes(setup(site, "--readers", READERS))
    with pytest.raises(JobspoolError, match=rf"archive: Permission denied.* readers' group \({READERS}\)"):
        site.users.run_as(ANN.uid, lambda: open_archive(site.load()))

    # As on a login node where `setup` ran without --readers.
    os.chown(site.directory / "data/archive", -1, 0)
    assert not site.users.run_as(READER, lambda: can_read_archive(site.load()))

    (site.directory / "data").rename(site.directory / "elsewhere")
    with pytest.raises(JobspoolError, match=rf"spool: Permission denied.* readers' group \({READERS}\)"):
        site.users.run_as(ANN.uid, lambda: open_archive(site.load()))
