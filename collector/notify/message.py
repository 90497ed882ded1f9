"""A notice that is ready to be sent, and its form as a mail."""

import html
from dataclasses import dataclass, field
from email.message import EmailMessage
from email.policy import default
from email.utils import format_datetime
from enum import StrEnum

from spool.records.identity import digest
from spool.records.names import printable
from spool.records.times import moment

_MAX_SUBJECT_LENGTH = 250
#: Any mail server accepts this, whatever characters and line lengths the text has.
_SEVEN_BIT = default.clone(cte_type="7bit")


class Kind(StrEnum):
    JOB = "job"
    JOB_LIST = "job_list"
    IDLE = "idle"
    DIGEST = "digest"
    ADMIN = "admin"


@dataclass(frozen=True)
class Message:
    kind: Kind
    #: A checked address, or the config key of a webhook.
    recipient: str
    subject: str
    body: str
    #: What it tells of. The ledger remembers these, so that nothing is told twice.
    keys: list[str]
    #: The user whose jobs it is about.
    user: str | None = None
    is_webhook: bool = False
    #: The same content for programs that receive a webhook.
    events: list[object] = field(default_factory=list)

    @property
    def recipient_name(self) -> str:
        """The address, or the webhook's full config key."""
        return f"notify.admins.{self.recipient}" if self.is_webhook else self.recipient


def key_of(*parts: object) -> str:
    """Return the identifier of a thing that is told, such as one outage to one administrator."""
    return digest("\0".join(map(str, parts)).encode()).hex()


def as_mail(message: Message, sender: str | None, now: float) -> EmailMessage:
    """Return the mail. Without a sender, sendmail adds its own."""
    mail = EmailMessage(_SEVEN_BIT)
    if sender:
        mail["From"] = sender
    mail["To"] = message.recipient
    mail["Subject"] = _header_text(message.subject)
    mail["Date"] = format_datetime(moment(now))
    # A mail that is repeated after a crash has the same ID, by which many mail programs drop the second copy.
    unique = key_of(message.recipient, message.body, *message.keys)
    mail["Message-ID"] = f"<{unique}@{(sender or '').partition('@')[2] or 'jobspool.invalid'}>"
    mail["Auto-Submitted"] = "auto-generated"
    mail.set_content(message.body)
    # Most mail programs show plain text in a proportional font, in which tables do not line up.
    mail.add_alternative(f'<pre style="font-family: monospace">{html.escape(message.body)}</pre>', subtype="html")
    return mail


def _header_text(text: str) -> str:
    """Return one short line. `=?` is split, because Python would decode it, and `=?utf-8?q?=0A?=` is a line break."""
    return printable(text)[:_MAX_SUBJECT_LENGTH].replace("=?", "= ?")
