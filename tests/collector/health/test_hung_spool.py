"""Commands report a spool whose mount hangs. Each takes ten seconds or more to be sure, so all run side by side."""

import subprocess

from tests.support import T0, envelope, iso, line_of, wait_for
from tests.testbed.filesystems import broken


def test_status_job_collect_and_serve_say_so_and_job_still_answers_from_the_archive(jobspool, tmp_path):
    row = {"job_id": 7, "job_state": "COMPLETED", "submit_time": iso(T0), "job_name": "sealed-long-ago"}
    jobspool("import", "-", input=line_of(envelope("jobs", slurm_jobs=[row])))
    (jobspool.root / "spool").mkdir(exist_ok=True)
    codes = {("status", "--check"): 2, ("job", 7): 1, ("cat",): 1, ("doctor",): 1, ("collect",): 1, ("serve",): 1}
    with broken(jobspool.root / "spool", "hanging") as jobspool.prefix:
        started = {words: jobspool.start(*words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) for words in codes}
        wait_for(lambda: all(process.poll() is not None for process in started.values()), "the commands to end")
    said = {words: process.stdout.read().decode() for words, process in started.items()}
    assert {words: process.returncode for words, process in started.items()} == codes, said
    assert [words for words, text in said.items() if "/spool" not in text or "hangs" not in text] == []
    assert "sealed-long-ago" in said["job", 7] and "sealed-long-ago" in said["cat",]
