"""Shell completion, set up as docs/commands.md says."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from collector.cli.main import COMMANDS
from tests.support import COMMAND, REPO

#: Calls the function that bash would call for the Tab key.
_PRESS_TAB = """
. ~/.jobspool.bash
COMP_WORDS=("$@")
COMP_CWORD=$(($# - 1))
read -r function < <(complete -p jobspool | sed -E 's/.* -F ([^ ]+) .*/\\1/')
"$function" jobspool
echo "${COMPREPLY[@]}"
"""


@pytest.mark.parametrize(
    ("words", "offered"),
    [
        ([""], list(COMMANDS)),
        (["jo"], ["job", "jobs"]),
        (["--v"], ["--version"]),
        (["coverage", "--ga"], ["--gaps"]),
        (["jobs", "-S", "7d", "--format", "c"], ["csv"]),
    ],
)
def test_bash_completes(tmp_path, words, offered):
    (set_up,) = re.findall(r"(?m)^_JOBSPOOL_COMPLETE=bash_source .*", (REPO / "docs/commands.md").read_text())
    environment = os.environ | {"HOME": str(tmp_path), "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    command = ["bash", "-c", set_up + _PRESS_TAB, "bash", "jobspool", *words]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    assert (done.stdout.split(), done.stderr) == (offered, "")


def test_completing_the_name_of_a_command_imports_no_command():
    request = {"_JOBSPOOL_COMPLETE": "bash_complete", "COMP_WORDS": "jobspool ", "COMP_CWORD": "1"}
    environment = os.environ | request | {"PYTHONVERBOSE": "1"}
    done = subprocess.run(COMMAND, env=environment, capture_output=True, text=True, check=True)
    assert "plain,jobs" in done.stdout
    assert "import 'collector.cli.main'" in done.stderr
    assert not re.search(r"import 'collector\.cli\.\w+_cmd'", done.stderr)
