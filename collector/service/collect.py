"""One whole pass of the head node."""

import functools
import math
import time
from contextlib import suppress

from collector.config.site import Site
from collector.service.passes import FOLLOWED, Passes
from spool.background import BackgroundCall
from spool.records.heartbeat import SourceResult

#: How long the merge waits for the sources, so as to take their records too, before it goes ahead without.
_PATIENCE_SECONDS = 5
_EXCHANGE_SECONDS = 30


def collect(site: Site, flush: bool, since: float | None, timezone: str | None) -> list[SourceResult]:
    """The sources run side by side, so that one that hangs delays neither the others nor the merge."""
    passes, started = Passes(site, flush, timezone=timezone), time.monotonic()
    polls = (BackgroundCall(lambda: passes.poll(since)), BackgroundCall(passes.queue))
    scans = {name: BackgroundCall(functools.partial(passes.follow, name)) for name in FOLLOWED}
    results = passes.ship()
    for call in (*polls, *scans.values()):
        with suppress(TimeoutError):
            call.result(started + _PATIENCE_SECONDS - time.monotonic())
    merged = passes.merge()
    for poll in polls:
        results += poll.result(None)  # each of its calls has a deadline
    for name, scan in scans.items():
        try:
            results += scan.result(started + site.config.follow.timeout - time.monotonic())
        except TimeoutError:
            results.append(passes.failed(name, "its scan has not ended (follow.timeout): does a mount hang?"))
    results += [*merged, *passes.derive(), *passes.prune(), *passes.index()]
    passes.leave_heartbeat(results)
    if flush:  # for the lifecycles, the heartbeat, and what a slow source brought
        told = [result.problems for result in merged]
        results += [late for late in passes.merge() if late.rejected or (not late.ok and late.problems not in told)]
    if last := _exchange(passes) + passes.write_textfile():
        passes.leave_heartbeat(last)
    return results + last


def _exchange(passes: Passes) -> list[SourceResult]:
    """Last, side by side, and for a short while only: the next pass goes on from there."""
    until = math.inf if passes.flush else time.monotonic() + _EXCHANGE_SECONDS
    exchanges, results = passes.exchanges(lambda: time.monotonic() > until), []
    calls = {name: BackgroundCall(exchange.run) for name, exchange in exchanges.items()}
    for name, call in calls.items():
        deadline = until + exchanges[name].timeout_seconds
        try:
            results += call.result(None if passes.flush else deadline - time.monotonic())
        except TimeoutError:
            results.append(passes.failed(name, "it has not ended within its timeout: does a mount hang?"))
    return results
