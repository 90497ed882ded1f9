"""Telling an sacct that lacks a column from one that has failed."""

import pytest

from slurm.commands import Commands
from slurm.details import ALL_DETAILS
from slurm.errors import SlurmError
from slurm.run import runner


def commands_with_sacct(directory, script):
    (directory / "sacct").write_text(f"#!/bin/sh\n{script}\n")
    (directory / "sacct").chmod(0o755)
    return Commands(runner({"PATH": f"{directory}:/usr/bin:/bin"}, 60), details=ALL_DETAILS)


def test_a_rejected_column_is_recognised_after_a_long_banner(tmp_path):
    banner = 'for n in $(seq 20); do echo "$n This system is for authorised users only." >&2; done'
    rejection = """case "$*" in *StdOut*) echo 'sacct: error: Invalid field requested: "StdOut"' >&2; exit 1;; esac"""
    assert commands_with_sacct(tmp_path, f"{banner}\n{rejection}").accounted(0, 1).rows == []


def test_a_killed_sacct_is_a_failure_and_not_an_old_release(tmp_path):
    with pytest.raises(SlurmError, match="exit code -9"):
        commands_with_sacct(tmp_path, 'case "$*" in *StdOut*) kill -9 $$;; esac').accounted(0, 1)
