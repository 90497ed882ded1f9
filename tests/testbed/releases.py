"""The source of release 0.1.0, from the git history."""

import subprocess

import pytest

from bench.release import unpack_release
from tests.support import need


def first_release_source(directory):
    """Unpack it in a new subdirectory, and return that."""
    need("git")
    try:
        return unpack_release(directory)
    except subprocess.CalledProcessError:
        pytest.skip("this checkout does not have the git history")
