"""Choosing which of the mails that Slurm has asked for are sent now, and whether singly or as a list."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from collector.formatting import counted
from collector.notify.addresses import Recipient, recipients_of
from collector.notify.context import Context
from collector.notify.job_report import JobReports
from collector.notify.ledger import Request
from collector.notify.message import Kind, Message, key_of
from collector.notify.slurm_mail import SlurmMail
from collector.notify.templates import Text
from spool.records.times import HOUR

#: If more mails than this are due, the oldest go without a report. So mail cannot fall ever further behind.
MAX_WAITING_REPORTS = 500
_MAX_SECONDS_OF_PASS = 20
_LIST_PAUSE_SECONDS = 900
_MAX_LIST_LINES = 1000
#: This limits the size of a list's record.
_MAX_LIST_MAILS = 50_000
_LOOK_AGAIN_SECONDS = 60
_SUBSTITUTE = "You get this mail as the job's owner, because an address in --mail-user\nis invalid or not allowed.\n\n"


class _Due(NamedTuple):
    """One mail to one recipient."""

    request: Request
    mail: SlurmMail
    recipient: Recipient
    key: str


def job_messages(context: Context) -> Iterator[Message]:
    by_reader: dict[tuple[str, str], list[_Due]] = defaultdict(list)
    for due in _due_mails(context):
        by_reader[due.mail.user, due.recipient.address].append(due)
    single: list[_Due] = []
    for (user, address), mails in by_reader.items():
        sent = context.ledger.count_sent(Kind.JOB, HOUR, user=user, recipient=address)
        if sent + len(mails) <= context.config.jobs.max_per_hour:
            single += mails
        elif not context.ledger.count_sent(Kind.JOB_LIST, _LIST_PAUSE_SECONDS, user=user, recipient=address):
            yield _list_message(context, mails[:_MAX_LIST_MAILS])
    yield from _single_messages(context, sorted(single, key=lambda due: due.mail.time))


def _due_mails(context: Context) -> Iterator[_Due]:
    ledger = context.ledger
    for request in ledger.open_requests():
        mail = SlurmMail.of(request.mail)
        recipients = recipients_of(context.config, mail.mail_user, mail.user)
        mails = [_Due(request, mail, one, key_of("mail", request.id.hex(), one.position)) for one in recipients]
        if not mails:
            context.report.add_error(f"Dropped a mail about job {mail.job_id}: neither it nor its owner has an address")
        ended = min(mail.time, request.first_seen)  # the controller's clock may be ahead
        if all(ledger.times_sent(due.key) for due in mails):
            ledger.close_request(request)
        elif not mail.is_end or context.now >= ended + context.config.jobs.min_wait:
            yield from (due for due in mails if ledger.is_due(due.key))


def _single_messages(context: Context, mails: list[_Due]) -> Iterator[Message]:
    reports = JobReports(context)
    waiting = sum(due.mail.is_end for due in mails)
    texts: dict[bytes, Text | None] = {}
    is_time_up = context.time_limit(_MAX_SECONDS_OF_PASS)
    for due in mails:
        if is_time_up():
            context.report.has_backlog = True
            return
        if due.request.id not in texts:  # a mail's recipients follow each other, and share its text
            has_report = due.mail.is_end and waiting <= MAX_WAITING_REPORTS
            text = _report_text(context, reports, due) if has_report else reports.plain_text_of(due.mail)
            texts = {due.request.id: text}
        waiting -= due.mail.is_end
        if text := texts[due.request.id]:
            yield _message(Kind.JOB, text, [due])


def _report_text(context: Context, reports: JobReports, due: _Due) -> Text | None:
    """Return the report, or None if it should wait for accounting."""
    request = due.request
    if context.scheduled and context.now < request.not_before:
        return None
    # The wait counts from when the mail was first seen, so that a collector that was down can first catch up.
    waited_seconds = context.now - request.first_seen
    text = reports.text_of(due.mail, may_wait=waited_seconds < context.config.jobs.max_wait)
    if text is None:
        context.ledger.postpone_request(request, max(waited_seconds / 4, min(waited_seconds, _LOOK_AGAIN_SECONDS)))
    return text


def _list_message(context: Context, mails: list[_Due]) -> Message:
    lines = [due.mail.subject for due in sorted(mails, key=lambda due: not due.mail.is_failure)]
    if len(lines) > _MAX_LIST_LINES:
        lines[_MAX_LIST_LINES:] = [f"... and {len(lines) - _MAX_LIST_LINES:,} more. List them with: jobspool jobs --me"]
    count = counted(len(mails), "mail")
    text = context.templates.fill("job_list", user=mails[0].mail.user, count=count, list="\n".join(lines))
    return _message(Kind.JOB_LIST, text, mails)


def _message(kind: Kind, text: Text, mails: list[_Due]) -> Message:
    body = _SUBSTITUTE + text.body if any(due.recipient.is_substitute for due in mails) else text.body
    return Message(kind, mails[0].recipient.address, text.subject, body, [due.key for due in mails], mails[0].mail.user)
