import subprocess
import sys

import jsonlines
import pytest

from tests.support import REPO, need

#: The poll remembers ended jobs for two days, and the ledger follows `prune` by a day.
_SETTLING_DAYS = 3
_MAX_NEW_BLOCKS_A_DAY = 50


@pytest.mark.parametrize(("days", "minutes"), [(7, 240), pytest.param(8, 5, marks=pytest.mark.slow)])
def test_nothing_grows_while_serve_runs_for_days(days, minutes):
    need("zstd")
    command = [sys.executable, "-m", "tests.faults.soak", str(days), str(minutes)]
    output = subprocess.run(command, cwd=REPO, stdout=subprocess.PIPE, check=True).stdout
    *noons, totals = jsonlines.Reader(output.splitlines())
    turns = days * 24 * 60 // minutes
    assert totals["problems"] == []
    assert min(totals["slurm_jobs"], totals["dag_nodes"]) >= turns - 5 - 180 // minutes  # except the unsealed hours

    settled, last = noons[_SETTLING_DAYS], noons[-1]
    for name in ("descriptors", "threads", "state_files"):
        assert last[name] == settled[name], name
    # This dips by hundreds on some days, so the higher of two days counts.
    blocks = [noon["python_blocks"] for noon in noons[_SETTLING_DAYS:]]
    days_apart = len(blocks) - 2
    assert max(blocks[-2:]) - max(blocks[:2]) < _MAX_NEW_BLOCKS_A_DAY * days_apart
    # This goes up and down by several MiB from day to day, so only a rise that lasts for two days counts.
    in_use_kb = [noon["resident_in_use_kb"] for noon in noons[_SETTLING_DAYS:]]
    assert min(in_use_kb[-2:]) - max(in_use_kb[:2]) < 4096
    assert last["state_bytes"] < 1.1 * settled["state_bytes"]
    for table, rows in last["rows"].items():
        assert rows <= 1.05 * settled["rows"][table] + 3, table
