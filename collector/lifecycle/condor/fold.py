"""What a job's runs say of its attempt. Pure."""

import os
from collections.abc import Iterable

from collector.lifecycle.condor import ad as ads
from collector.lifecycle.condor.runs import Run, Told
from collector.lifecycle.timeline import MOVES, OUTCOMES, Timeline
from spool.records.lifecycle import Lifecycle, LifecycleEvent
from spool.records.times import DAY

_SKIPPED = ("PRESKIP", "DATAFLOW_JOB_SKIPPED")
#: These come every few minutes, and say nothing of the job's course.
_ROUTINE = frozenset({"IMAGE_SIZE", "JOB_AD_INFORMATION", "ATTRIBUTE_UPDATE"})


def _host(told: Told) -> str | None:
    host, _, alias = ads.address(ads.text(told.ad, "ExecuteHost") or "")
    return alias or host or None


def _detail(told: Told) -> str | None:
    if (signal := ads.amount(told.ad, "TerminatedBySignal")) is not None:
        return f"signal {signal}"
    if (code := ads.amount(told.ad, "ReturnValue")) is not None:
        return str(code)
    return next(filter(None, (ads.text(told.ad, key) for key in ("HoldReason", "Reason", "Message"))), _host(told))


def happenings(runs: Iterable[Run]) -> list[LifecycleEvent]:
    """Several processes' events go by time, and each process's stay in order."""
    found = []
    for run in runs:
        latest = run.told[0].time
        for told in run.told:
            latest = max(latest, told.time)
            if told.name not in _ROUTINE:
                found.append((latest, LifecycleEvent(told.time, told.name, run.job_id, _detail(told))))
    return [happening for _, happening in sorted(found, key=lambda pair: pair[0])]


def fill_course(attempt: Lifecycle, runs: list[Run]) -> tuple[str, str | None]:
    """Set the times, and return the outcome with the word for it."""
    timeline, events = Timeline(), happenings(runs)
    for happening in events:
        timeline.move(happening.time, happening.event, happening.job_id)
    timeline.fill(attempt)
    word = next((e.event for e in reversed(events) if e.event in MOVES or e.event in _SKIPPED), None)
    if word in _SKIPPED:
        return "succeeded", word
    if timeline.is_over and (attempt.signal or attempt.exit_code is not None):
        removed = any(happening.event == "JOB_ABORTED" for happening in events)
        return "failed" if attempt.signal or attempt.exit_code else "cancelled" if removed else "succeeded", word
    return OUTCOMES.get(timeline.state or "", "unknown"), word


def fill_facts(attempt: Lifecycle, runs: list[Run]) -> None:
    """What only an event log knows. Of several processes, the first that failed gives the status."""
    told = [item for run in runs for item in run.told]
    attempt.hosts = list(dict.fromkeys(host for item in told if item.name == "EXECUTE" and (host := _host(item))))
    holds = (ads.text(item.ad, "HoldReason") for item in told if item.name == "JOB_HELD")
    attempt.hold_reasons = list(dict.fromkeys(filter(None, holds)))
    ends = sorted((item for item in told if item.name == "JOB_TERMINATED"), key=lambda item: item.time)
    statuses = [(ads.amount(item.ad, "ReturnValue"), ads.amount(item.ad, "TerminatedBySignal")) for item in ends]
    if failure := next((status for status in statuses if any(status)), None):
        attempt.exit_code, attempt.signal = failure
    elif statuses and attempt.exit_code is None and attempt.signal is None:
        attempt.exit_code = statuses[0][0]
    for run in runs:
        # A job's last event has its totals. One that never got there has what its evictions reported.
        final = [item.ad for item in run.told if item.name == "JOB_TERMINATED"]
        total = "Total" if final else ""
        for ad in final[-1:] or [item.ad for item in run.told if item.name == "JOB_EVICTED"]:
            used = ads.usage(ad.get("TotalRemoteUsage" if final else "RunRemoteUsage")) or ()
            for name, (days, seconds) in zip(("user_cpu_seconds", "system_cpu_seconds"), used, strict=False):
                _add(attempt, name, days * DAY + seconds)
            _add(attempt, "sent_bytes", ads.amount(ad, f"{total}SentBytes"))
            _add(attempt, "received_bytes", ads.amount(ad, f"{total}ReceivedBytes"))


def _add(attempt: Lifecycle, name: str, amount: int | None) -> None:
    if amount is not None:
        setattr(attempt, name, (getattr(attempt, name) or 0) + amount)


def workflow_of(run: Run) -> str | None:
    """A DAG's logs share its directory. Any other log is a workflow of its own."""
    path = run.own_log.workflow if run.own_log else None
    return os.path.dirname(path) if path and run.node else path


def dag_of(run: Run) -> str | None:
    """The DAG file, if DAGMan's own log tells of the run."""
    paths = sorted(account[0].event.workflow or "" for account in run.accounts)
    return next((path.removesuffix(".nodes.log") for path in paths if path.endswith(".nodes.log")), None)


def fold_run(run: Run, number: int = 1) -> Lifecycle:
    events = happenings([run])
    attempt = Lifecycle((events or run.told)[-1].time, run.told[0].event.cluster, source="condor", events=events)
    attempt.id, *attempt.supersedes = run.ids
    attempt.revision = len(events)
    attempt.name, attempt.job_id, attempt.attempt = run.node, run.job_id, number
    attempt.user, attempt.workflow = run.own_log.user if run.own_log else None, workflow_of(run)
    fill_facts(attempt, [run])
    attempt.outcome, attempt.state = fill_course(attempt, [run])
    return attempt
