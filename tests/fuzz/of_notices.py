"""Fuzz targets for templates, and for the texts of a job's owner that reach a mail."""

import email
import email.policy
import re
from string import Template
from urllib.parse import quote

from collector.config.notify import Notify
from collector.notify.addresses import recipients_of
from collector.notify.message import Kind, Message, as_mail
from collector.notify.slurm_mail import SlurmMail
from collector.notify.templates import parse_template
from spool.errors import UsageError
from spool.records.notice import Mail
from spool.records.times import moment
from tests.fuzz.oracles import target
from tests.support import REPO, T0

_HEADERS = ["From", "To", "Subject", "Date", "Message-ID", "Auto-Submitted", "MIME-Version", "Content-Type"]


@target(REPO / "collector/notify/default_templates/admin.txt", "Subject: ${cluster}s $$5\r\n\r\n$list")
def notice_template(data):
    try:
        texts = parse_template("admin", data, "admin.txt")
    except UsageError as error:
        assert str(error).startswith("admin.txt")
        return
    for text in texts:
        Template(text).substitute(cluster="lab", summary="a", list="b").encode()


@target("ann, o'b+c@uni.example;-oQ/tmp", "a@b\r\nBcc: c@d", "=?utf-8?q?=0ABcc:_c@d?=", "Slurm Job_id=7 Name=blå Ended")
def slurm_mail(data):
    """The data is the job's --mail-user, its subject and its owner at once."""
    text = quote(data[:2000])
    asked = SlurmMail.of(Mail(moment(T0), recipient=text, subject=text, user=text))
    for recipient in ("ann", *(one.address for one in recipients_of(Notify(), asked.mail_user, asked.user)[:2])):
        assert re.fullmatch(r"\w[\w.+'=@-]*", recipient, re.ASCII)
        sent = as_mail(Message(Kind.JOB, recipient, asked.subject, asked.subject, []), "hpc@lab", T0).as_bytes()
        received = email.message_from_bytes(sent, policy=email.policy.default)
        assert sent.isascii() and received.keys() == _HEADERS and received["Subject"].isprintable()
        assert "".join(received["To"].split()) == recipient
