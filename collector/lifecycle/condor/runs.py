"""One job id's events as runs, each a job that was submitted once, however many logs tell of it. Pure."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime

from collector.lifecycle.clock import Clock
from collector.lifecycle.condor import ad as ads
from collector.lifecycle.condor.eventlog import parse_event
from collector.times import LOCAL
from spool.records.event import Event
from spool.records.identity import entry_identity
from spool.records.times import moment

#: Logs write the same event with or without its fraction of a second.
_SAME_SECONDS = 2
_FINAL = ("JOB_TERMINATED", "JOB_ABORTED")


@dataclass
class Told:
    """An event, read."""

    event: Event
    name: str
    time: datetime
    ad: ads.Ad


@dataclass
class Run:
    #: What each log tells of it.
    accounts: list[list[Told]] = field(default_factory=list)
    told: list[Told] = field(default_factory=list)

    @property
    def job_id(self) -> str:
        return ".".join((self.told[0].event.job_id or "").split(".")[:2])

    @property
    def ids(self) -> list[str]:
        """Its id, then those that it has had while fewer of its logs were known."""
        firsts = (account[0].event for account in self.accounts)
        return sorted({entry_identity(event.raw or "", event.log or "", event.rank).hex() for event in firsts})

    @property
    def node(self) -> str | None:
        return next(filter(None, (ads.node_name(told.ad) for told in self.told)), None)

    @property
    def own_log(self) -> Event | None:
        """An event from a log of the job's own, which tells its user and workflow. The global log does not."""
        events = (account[0].event for account in self.accounts if account[0].event.workflow)
        return min(events, key=lambda event: event.workflow or "", default=None)

    def takes(self, account: list[Told]) -> bool:
        first, start = account[0], self.accounts[0][0]
        if first.name == "SUBMIT":
            hosts = {ads.address(ads.text(told.ad, "SubmitHost") or "")[0] for told in (first, start)}
            return len(hosts) == 1 and abs((first.time - start.time).total_seconds()) < _SAME_SECONDS
        ends = [told.time for known in self.accounts for told in known if told.name in _FINAL]
        late = bool(ends) and (first.time - ends[0]).total_seconds() >= _SAME_SECONDS
        return (first.time - start.time).total_seconds() > -_SAME_SECONDS and (
            not late or first.name == "POST_SCRIPT_TERMINATED"
        )


def _read(event: Event, clock: Clock, before: Told | None) -> Told:
    """A configured zone overrules the one that was assumed when the event was archived."""
    ad, time = parse_event(event.raw or "?"), event.time
    if event.zone and clock.name not in (LOCAL, event.zone):
        time = moment(clock.read(ad["EventTime"], before.time.timestamp() if before else None, time.timestamp())[0])
    return Told(event, ads.event_name(ad), time, ad)


def _accounts(events: Iterable[Event], clock: Clock) -> Iterator[list[Told]]:
    by_log: dict[str | None, list[list[Told]]] = defaultdict(list)
    distinct = {(event.log, event.raw, event.rank): event for event in events}
    for event in sorted(distinct.values(), key=lambda event: (event.position or 0, event.time)):
        accounts = by_log[event.log]
        try:
            told = _read(event, clock, accounts[-1][-1] if accounts else None)
        except ValueError:  # any producer can spool an event, and the job's other events still count
            continue
        if told.name in ("SUBMIT", "PRESKIP") or not accounts:
            accounts.append([])
        accounts[-1].append(told)
    return (account for accounts in by_log.values() for account in accounts)


def _keyed(account: list[Told]) -> Iterator[tuple[tuple[int, str, int], Told]]:
    counts: Counter[tuple[int, str]] = Counter()
    for told in account:
        counts[key := (int(told.time.timestamp()), told.name)] += 1
        yield (*key, counts[key]), told


def _merged(accounts: list[list[Told]]) -> list[Told]:
    """Each event once, with the attributes of all its copies, in an order that every log agrees with."""
    order: list[tuple[int, str, int]] = []
    found: dict[tuple[int, str, int], Told] = {}
    for account in sorted(accounts, key=lambda account: (-len(account), account[0].event.log or "")):
        at = 0
        for key, told in _keyed(account):
            if key in found:
                at = order.index(key)
                found[key] = Told(found[key].event, told.name, max(told.time, found[key].time), told.ad | found[key].ad)
            else:
                while at < len(order) and (order[at][0] < key[0] or (at == 0 and order[0][1] == "SUBMIT")):
                    at += 1
                order.insert(at, key)
                found[key] = told
            at += 1
    return [found[key] for key in order]


def runs_of(events: Iterable[Event], clock: Clock) -> list[Run]:
    """Ids are used again by other pools, and when a pool starts anew. An unreadable event is skipped."""
    runs: list[Run] = []
    accounts = _accounts(events, clock)
    for account in sorted(accounts, key=lambda a: (a[0].name != "SUBMIT", a[0].time, a[0].event.log or "")):
        run = max((run for run in runs if run.takes(account)), key=lambda run: run.accounts[0][0].time, default=None)
        if run is None:
            runs.append(run := Run())
        run.accounts.append(account)
    for run in runs:
        run.told = _merged(run.accounts)
    return runs
