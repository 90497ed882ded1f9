"""`python -m tests.released` keeps what this version stores and offers, in tests/data/released/VERSION.

The columns of its views and CSV outputs go into tests/data/columns/VERSION.json.
"""

import json
import shutil
import tarfile
import time
from pathlib import Path

from collector.queue.elements import Element
from collector.queue.engine import summarise
from spool.hints import FileNameHint, hinted_name
from spool.records.record import make_record
from spool.records.times import moment
from spool.version import VERSION
from tests.collector.jobs.generated_records import attempt, steady, take
from tests.released.interface import answers, columns, interface
from tests.support import DATA, T0, Jobspool, drop, envelope, line_of, sample
from tests.testbed.servers import ssh_key

#: Followed files are known by their paths, which the records then hold.
SITE = Path("/tmp/site")
CONFIG = """cluster = "lab"
node = "head"
[slurm]
enabled = false
[follow]
logs = ["jobstate.log"]
hardware = ["kern.log"]
timezone = "UTC"
[targets.centre]
to = "export"
sign = "key"
"""


def make_site(directory):
    """Every record type, both kinds of frame, a late part, a pruned hour, a refusal, and files that wait."""
    jobspool = Jobspool(SITE, CONFIG)
    shutil.copy(DATA / "condor/02-scripts/jobstate.log", SITE)
    (SITE / "kern.log").write_text("2025-06-15T15:05:00Z c1 kernel: NVRM: Xid (PCI:0000:01:00): 79, fell off\n")
    (SITE / "export").mkdir()
    ssh_key(SITE / "key")
    (SITE / "key.pub").write_text(" ".join((SITE / "key.pub").read_text().split()[:2]) + "\n")
    others = {"sysinfo": {}, "hook": {"hook": "prolog", "job_id": "9"}, "metrics": {"sampler": "x", "values": {"a": 1}}}
    others |= {"cgroup": {"jobs": [{"job_id": 9, "cpu_seconds": 1}]}, "gpu": {"devices": [{"index": 0, "jobs": []}]}}
    others |= {"sensor": {"readings": [{"name": "Fan1", "value": 5040}]}, "of-a-site": {"own": [1]}}
    lines = [line_of(envelope(kind, node="c1", **fields)) for kind, fields in others.items()]
    lines += [
        line_of(envelope("job", slurm_jobs=[{"job_id": 8, "job_state": "PENDING"}])),
        line_of(envelope("cluster")),
        line_of(envelope("mail", producer="jobspool", mail_type="Ended", recipient="ann", job_id="7")),
        line_of(envelope("notice", producer="jobspool", kind="job", outcome="sent", keys=["0a"], recipient="ann")),
        line_of(envelope("nodes", groups=[{"names": ["c1"], "reason": "a|b"}])),
    ]
    lines += [make_record(summarise([Element("Available", 3, SiteWhitelist=("a", "b"))], moment(T0), "lab")).line]
    lines += [sample("c2", T0 + n, job=8, cmd="x" * 2000) for n in range(60)]
    take(jobspool, *lines, attempt(7, 0, 600), *steady("c1", 7, 0, 300), sample(seconds=T0 - 400 * 86400))
    jobspool("prune", "--older-than", f"{(time.time() - T0) // 86400 + 300:.0f}d", "--config", "/dev/null")
    drop(jobspool.root, "c1", "late.jsonl", *steady("c1", 7, 0, 540), b"{torn")
    jobspool("collect", "--flush", code=3)
    exported = jobspool.lines("--type", "sample,lifecycle,hardware,queue")
    drop(
        jobspool.root,
        "c1",
        hinted_name(FileNameHint(T0 // 3600, T0 // 3600, frozenset({"sample"}))),
        *steady("c1", 7, 0, 600),
    )
    (SITE / "key").unlink()
    (DATA / "columns" / f"{VERSION}.json").write_text(json.dumps(columns(jobspool), indent=1) + "\n")
    (directory / "interface.txt").write_text("".join(f"{name}\n" for name in sorted(interface(jobspool))))
    return {"answers": answers(jobspool), "exported": [line.decode() for line in exported]}


def anonymous(member):
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return member


directory = DATA / "released" / VERSION
directory.mkdir(parents=True)
SITE.mkdir()
try:
    (SITE / "expected.json").write_text(json.dumps(make_site(directory)))
    with tarfile.open(directory / "site.tar.xz", "w:xz") as tar:
        tar.add(SITE, "site", filter=anonymous)
finally:
    shutil.rmtree(SITE)
