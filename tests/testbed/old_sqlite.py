"""SQLite 3.26, the version of RHEL 8, loaded under this Python."""

import subprocess
import sys

from tests.support import need
from tests.testbed.roots import conda_root

#: Python may be built to link with these, which came later. jobspool calls neither.
_LATER_FUNCTIONS = "void sqlite3_serialize(void) {} void sqlite3_deserialize(void) {}"


def old_sqlite_variables():
    """The words that make `env` run a command under it."""
    need("gcc")
    root = conda_root("sqlite-3.26", "--no-deps", "sqlite=3.26")
    stubs = root / "later-functions.so"
    subprocess.run(["gcc", "-shared", "-fPIC", "-xc", "-o", stubs, "-"], input=_LATER_FUNCTIONS.encode(), check=True)
    variables = [f"LD_PRELOAD={root}/lib/libsqlite3.so.0:{stubs}"]
    command = ["env", *variables, sys.executable, "-c", "import sqlite3; print(sqlite3.sqlite_version)"]
    assert subprocess.check_output(command).startswith(b"3.26.")
    return variables
