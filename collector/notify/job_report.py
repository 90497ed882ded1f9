"""The text of the mail at a job's end."""

from contextlib import suppress
from functools import cached_property

from collector.jobs.job import Job
from collector.jobs.parts import Parts
from collector.notify.context import Context
from collector.notify.slurm_mail import SlurmMail
from collector.notify.templates import Text
from collector.render import job_summary, parts_summary
from collector.render.job_text import job_lines
from collector.render.parts_text import parts_lines
from slurm.site import settings
from spool.records.names import printable
from spool.records.times import HOUR

#: The job's last attempt began before its mail, by the same clock. This allows for rounding.
_ROUNDING_SECONDS = 2
#: A job that ended longer than this before its mail is an earlier job that had the same ID.
_MAX_MAIL_DELAY_SECONDS = 6 * HOUR
_MAX_NAME_LENGTH = 60
_INCOMPLETE = "Slurm's accounting for this job was not complete yet, so some figures may be missing.\n\n"


class JobReports:
    def __init__(self, context: Context) -> None:
        self._context = context

    def text_of(self, mail: SlurmMail, *, may_wait: bool) -> Text | None:
        """Return the mail's text. With `may_wait`, return None instead of a text that may still get better."""
        jobs = self._jobs_of(mail)
        is_settled = bool(jobs) and all(map(self._is_settled, jobs))
        if may_wait and not is_settled:
            return None
        if not jobs or (len(jobs) == 1 and jobs[0].stats.outcome in ("running", "pending")):
            return self.plain_text_of(mail)
        summary, report = self._describe(jobs)
        report = report if is_settled else _INCOMPLETE + report
        return self._context.templates.fill("job_report", **_values(mail), summary=summary, report=report)

    def plain_text_of(self, mail: SlurmMail) -> Text:
        """Return a text that has only what Slurm has said."""
        return self._context.templates.fill("job_event", **_values(mail))

    def _jobs_of(self, mail: SlurmMail) -> list[Job]:
        jobs = self._context.jobs_of_owner(mail.user, mail.job_id, mail.time + _ROUNDING_SECONDS)
        ends = [job.attempts[-1].end or mail.time for job in jobs]
        return jobs if max(ends, default=0) > mail.time - _MAX_MAIL_DELAY_SECONDS else []

    def _is_settled(self, job: Job) -> bool:
        """Return whether a job and its steps have ended, and accounting has their CPU time."""
        if job.stats.outcome in ("running", "pending") or job.stats.state is None:
            return False
        if job.stats.start_time is None or not self._has_accounting:
            return True
        lifecycle = job.calculator.run.lifecycle
        is_accounted = lifecycle is not None and lifecycle.user_cpu_seconds is not None
        return is_accounted and all(step.end_time for step in job.steps)

    @cached_property
    def _has_accounting(self) -> bool:
        with suppress(OSError):
            if slurm_config := self._context.site.slurm_config:
                return "slurmdbd" in settings(slurm_config).get("accountingstoragetype", "")
        return True

    def _describe(self, jobs: list[Job]) -> tuple[str, str]:
        """Return a line for the subject, and the report."""
        for job in jobs:
            if lifecycle := job.calculator.run.lifecycle:
                lifecycle.submit_line = None  # it can have secrets, and mail is often not encrypted
        stats, terminal = jobs[0].stats, self._context.terminal
        name = f" ({printable(stats.name)[:_MAX_NAME_LENGTH]})" if stats.name else ""
        parts = Parts(jobs)
        if parts.count > 1:
            summary = f"Job {parts.parent_id}{name} had {parts_summary.headline(parts)}"
            return summary, "\n".join(parts_lines(parts, terminal))
        # This row has the job's final state, even if its last attempt never started.
        summary = f"Job {stats.full_id}{name}: {job_summary.outcome_text(parts.first)}"
        return summary, "\n".join(job_lines(jobs[0], terminal))


def _values(mail: SlurmMail) -> dict[str, str]:
    return {"user": mail.user, "job": mail.job_id, "slurm_subject": mail.subject}
