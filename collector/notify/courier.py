"""Sending messages by the right transport, and noting the results in the ledger."""

import logging
import time
from dataclasses import replace

from collector.config.site import Site
from collector.formatting import counted
from collector.notify.ledger import Ledger
from collector.notify.message import Kind, Message, as_mail
from collector.notify.transports import (
    RefusedError,
    Sendmail,
    Smtp,
    UnconfirmedError,
    UnreachableError,
    post_to_webhook,
)
from spool.errors import UsageError
from spool.report import Report

log = logging.getLogger(__name__)


def redirected(message: Message, trial_address: str | None) -> Message:
    """Return the message as it is really sent. In trial mode, that is a mail to the trial address."""
    if trial_address is None:
        return message
    subject = f"[Trial, for {message.recipient_name}] {message.subject}"
    return replace(message, recipient=trial_address, subject=subject, is_webhook=False)


class Courier:
    def __init__(self, site: Site, ledger: Ledger, report: Report) -> None:
        self._site, self._ledger, self._report = site, ledger, report
        self._config = site.config.notify
        self._mailer = Smtp(site) if self._config.smtp else Sendmail(site)
        self._refusals = 0
        #: Whether mail has failed in this pass. Then no more is tried.
        self.is_mail_down = False

    def send(self, message: Message) -> None:
        """Send a message. One that cannot be sent stays due, so a later pass makes it again."""
        outgoing = redirected(message, self._config.trial_address)
        if self.is_mail_down and not outgoing.is_webhook:
            return
        try:
            if outgoing.is_webhook:
                post_to_webhook(self._site, outgoing)
            else:
                self._mailer.send(as_mail(outgoing, self._config.sender, time.time()), outgoing.recipient)
        except (UnreachableError, UsageError) as error:
            if isinstance(error, UnconfirmedError):
                # It waits like a refused one. Otherwise it could arrive in each pass, and block all mail behind it.
                self._ledger.note(message, problem=str(error))
            self._report.add_error(error)
            self.is_mail_down = self.is_mail_down or not outgoing.is_webhook
        except RefusedError as error:
            self._ledger.note(message, problem=str(error))
            self._report_refusal(outgoing, error)
        else:
            self._ledger.note(message)
            self._report.records += 1

    def _report_refusal(self, message: Message, error: RefusedError) -> None:
        """A user's wrong address is no failure of the collector."""
        problem = f"A mail to {message.recipient} was refused, and will be tried again: {error}"
        if error.is_about_recipient and message.kind is not Kind.ADMIN and self._config.trial_address is None:
            log.warning("%s", problem)
            self._refusals += 1
            self._report.note = f"{counted(self._refusals, 'mail')} refused. The last, to {message.recipient}: {error}"
        else:
            self._report.add_error(problem)

    def close(self) -> None:
        self._mailer.close()
