"""One pass over the notices that are due."""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing

from collector.archive.reader import Archive
from collector.config.site import Site
from collector.notify.admins import admin_messages
from collector.notify.context import Context
from collector.notify.courier import Courier, redirected
from collector.notify.digest import digest_messages
from collector.notify.idle import idle_messages
from collector.notify.job_mail import job_messages
from collector.notify.ledger import SCHEMA, Ledger
from collector.notify.message import Message
from collector.notify.templates import Templates
from spool.errors import explain
from spool.report import Report
from spool.state import State, scratch_copy, with_state
from spool.unsealed import ListedStore

_STATE = "notify"
#: The rules in the order in which they get their turn. The mail about jobs can use up a pass, so it is last.
_RULES = (admin_messages, digest_messages, idle_messages, job_messages)


def send_due(site: Site, *, scheduled: bool, now: float | None = None) -> Report:
    """Send the notices that are due, and record them. Raises BusyError, and UsageError for an invalid template."""
    report, templates = Report(), Templates(site)

    def work(state: State) -> Report:
        context = _context(site, state, templates, report, scheduled, now)
        context.ledger.spool_notices()  # if notices cannot be recorded, this fails before any is sent
        try:
            with closing(Courier(site, context.ledger, report)) as courier:
                _send_all(context, courier)
        finally:
            context.ledger.spool_notices()  # an error can cause the state to be rebuilt from the records
        return report

    return with_state(site.store, _STATE, SCHEMA, work)


def _send_all(context: Context, courier: Courier) -> None:
    """Send each rule's messages until mail fails. The administrators' rule is finished even then, for its webhooks."""
    for rule in _RULES:
        for message in _guarded(rule, context):
            courier.send(message)
            if courier.is_mail_down and rule is not admin_messages:
                return
        if courier.is_mail_down:
            return


def preview_due(site: Site, report: Report, now: float | None = None) -> Iterator[Message]:
    """Yield the notices that `send_due` would send. Nothing is written."""
    with scratch_copy(site.store, _STATE, SCHEMA) as state:
        context = _context(site, state, Templates(site), report, False, now)
        for rule in _RULES:
            yield from (redirected(message, site.config.notify.trial_address) for message in _guarded(rule, context))


def _context(
    site: Site, state: State, templates: Templates, report: Report, scheduled: bool, now: float | None
) -> Context:
    archive = Archive(ListedStore.of(site.store), site.cluster, report.add_error, site.config, now)
    ledger = Ledger(archive, state)
    ledger.update()
    return Context(site, archive, ledger, templates, report, scheduled)


def _guarded(rule: Callable[[Context], Iterator[Message]], context: Context) -> Iterator[Message]:
    """Yield a rule's messages. If the rule fails, report that, so that the other rules still get their turn."""
    try:
        yield from rule(context)
    except sqlite3.Error:
        raise
    except Exception as error:
        context.report.add_error(f"Cannot make the {rule.__name__.replace('_', ' ')}: {explain(error)}")
