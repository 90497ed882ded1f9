"""A pass of `notify` at a busy site, with nothing to send, with reports, and with the check for idle jobs."""

import os
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from bench.measure import jobspool, measure, show
from bench.tables import LONG_GRACE, write_unsealed
from collector.archive.reader import Archive
from collector.config.site import Site
from collector.jobs.listing import list_jobs
from spool.batch import deliver
from spool.query import Query
from spool.records.notice import Mail
from spool.records.record import make_record
from spool.records.times import moment

_NODES = int(os.environ.get("BENCH_NODES", 1000))
_REPORTS, _OTHER_MAILS = 20, 1000
_CONFIG = f'{LONG_GRACE}[notify]\nenabled = true\nin_collector = false\nsendmail = "/bin/true"\njobs.max_wait = 0\n'


def _ask_for(site: Site, mail_type: str, jobs: list[tuple[str, str | None]]) -> None:
    asked = moment(time.time() - 150)
    mails = (Mail(asked, "bench", mail_type, f"reader{job_id}", "Job", job_id, user) for job_id, user in jobs)
    deliver(site.store.spool, "controller", map(make_record, mails))


def run(directory: Path) -> None:
    (directory / "spool/_lifecycle").mkdir(parents=True)
    tasks = [(directory / "spool", number, int(time.time())) for number in range(_NODES)]
    with ProcessPoolExecutor() as pool:
        list(pool.map(write_unsealed, tasks, chunksize=20))
    measure(jobspool(directory, "collect", config=_CONFIG))
    command = jobspool(directory, "notify", config=_CONFIG)
    site = Site.find(directory, directory / "bench.toml", None)
    rows = list(list_jobs(Archive.of(site), Query()))
    measure(command)
    empty_seconds = measure(command).cpu_seconds
    show(f"nothing to send, {_NODES:,} nodes, 55 minutes unsealed", empty_seconds, "CPU s")
    _ask_for(site, "Began", [(str(number), "ann") for number in range(_OTHER_MAILS)])
    show("a mail without a report", 1000 * (measure(command).cpu_seconds - empty_seconds) / _OTHER_MAILS, "CPU ms")
    ended = [(row.job_id, row.user) for row in rows if row.end_time][:_REPORTS]
    _ask_for(site, "Ended", ended)
    show("a mail with a report", 1000 * (measure(command).cpu_seconds - empty_seconds) / len(ended), "CPU ms")
    idle_check = measure(jobspool(directory, "notify", config=f'{_CONFIG}idle.cpu_after = "10m"\n'))
    running = sum(row.outcome == "running" for row in rows)
    show(f"the check for idle jobs, with {running:,} running", idle_check.cpu_seconds - empty_seconds, "CPU s")
