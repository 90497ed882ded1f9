"""Reading a `mail` record. This module does no I/O."""

from typing import NamedTuple, Self
from urllib.parse import unquote

from spool.records.names import printable
from spool.records.notice import Mail

_ARRAY_SUMMARY = "Slurm Array Summary "


class SlurmMail(NamedTuple):
    """A mail that Slurm has asked for. All texts except `mail_user` are printable."""

    time: float
    subject: str
    mail_user: str
    user: str
    #: As users write it. A summary of an array has the array's ID.
    job_id: str
    is_end: bool
    is_failure: bool

    @classmethod
    def of(cls, mail: Mail) -> Self:
        subject = printable(_decoded(mail.subject))
        if mail.array_job_id and subject.startswith(_ARRAY_SUMMARY):
            job_id = str(mail.array_job_id)
        elif mail.array_job_id and mail.array_task_id is not None:
            job_id = f"{mail.array_job_id}_{mail.array_task_id}"
        else:
            job_id = printable(str(mail.het_job_id or mail.job_id or ""))
        return cls(
            time=mail.time.timestamp(),
            subject=subject,
            mail_user=_decoded(mail.recipient),
            user=printable(_decoded(mail.user)),
            job_id=job_id,
            is_end=mail.mail_type in ("Ended", "Failed"),
            is_failure=mail.mail_type == "Failed",
        )


def _decoded(text: str | None) -> str:
    return unquote(text or "", errors="backslashreplace")
