"""A site that sends to a test's SMTP server, at times that the test chooses. Times are seconds after T0."""

import json
import shutil
from urllib.parse import quote

from collector.config.site import Site
from collector.notify.run import send_due
from tests.collector.jobs.generated_records import own_record, take
from tests.support import T0


def request(job, seconds, mail_type="Ended", to="ann", user="ann", subject=None, **more):
    subject = subject or f"Slurm Job_id={job} Name=run {mail_type}"
    texts = {"recipient": quote(to, "@"), "subject": quote(subject, " ="), "mail_type": mail_type}
    return own_record("mail", seconds, job_id=str(job), user=user, **texts, **more)


class MailSite:
    def __init__(self, jobspool, server):
        self.jobspool, self.server = jobspool, server
        self._base = jobspool.config.read_text()
        self._keys = {"enabled": True, "sender": "hpc@lab.example", "domain": "lab.example", "tls": "none"}
        self._keys["smtp"] = f"127.0.0.1:{server.port}"
        self._tables = ""
        self.configure()

    def configure(self, tables=None, **keys):
        """Change keys of [notify], or replace the tables below it. None removes a key."""
        self._keys |= keys
        self._tables = self._tables if tables is None else tables
        lines = [f"{key} = {json.dumps(value)}" for key, value in self._keys.items() if value is not None]
        self.jobspool.config.write_text("\n".join([self._base, "[notify]", *lines, self._tables, ""]))

    def add(self, *lines):
        take(self.jobspool, *lines)

    def loaded(self):
        return Site.find(self.jobspool.root, self.jobspool.config, None)

    def run(self, seconds, scheduled=False):
        return send_due(self.loaded(), scheduled=scheduled, now=T0 + seconds)

    def mails_at(self, seconds, scheduled=False):
        """Run a pass that must have no problems, and return the mails that arrived."""
        assert self.run(seconds, scheduled).problems == []
        return self.server.take()

    def seal(self):
        """Run the collector, without its own notices, because its clock is the real one."""
        self.configure(in_collector=False)
        self.jobspool("collect", "--flush")

    def delete_state(self):
        shutil.rmtree(self.jobspool.root / "state")
