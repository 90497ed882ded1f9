"""The `mail` and `notice` records: a mail that Slurm has asked for, and a message that was sent."""

from spool.records.base import Attributes, Uint


class Mail(Attributes):
    """One call of Slurm's MailProg. Its texts are percent-encoded, because Slurm accepts any bytes in them."""

    #: Slurm's words, such as `Began`, `Ended` or `Reached time limit`.
    mail_type: str | None = None
    #: The job's `--mail-user`. The job's owner chose it, and it has not been checked.
    recipient: str | None = None
    subject: str | None = None
    job_id: str | None = None
    user: str | None = None
    array_job_id: Uint | None = None
    array_task_id: Uint | None = None
    het_job_id: Uint | None = None


class Notice(Attributes):
    """One message to one recipient."""

    #: `job`, `job_list`, `idle`, `digest` or `admin`. `start` and `active` are no messages, and mark that notices
    #: were switched on, and that they still are.
    kind: str | None = None
    #: `sent`, or `refused` if the mail server did not accept or confirm it. Then it is tried again.
    outcome: str | None = None
    #: An identifier for each thing that the message told of.
    keys: list[str] = []
    #: The user whose jobs it was about.
    user: str | None = None
    #: A mail address, or the config key of a webhook.
    recipient: str | None = None
    subject: str | None = None
    #: Whether it went to the trial address instead of the recipient.
    trial: bool = False
    #: The reason for a refusal.
    problem: str | None = None
