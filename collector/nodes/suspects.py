"""Finding the nodes on which the jobs of several users fail far more often than elsewhere. This module does no I/O."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from msgspec import Struct

from collector.jobs.stats import JobStats
from collector.nodes.trials import Trial, Workload, trials_of
from spool.records.times import DAY, hour_of

#: How far back to look, unless the user gives a start.
SUSPECT_RANGE_SECONDS = 30 * DAY
#: The accepted chance that a cluster without a bad node gets any suspect. It is shared out among the nodes.
_FALSE_ALARM_CHANCE = 0.01
#: Without the two users whose jobs did worst, the rest must still be this unlikely.
_THIRD_USER_CHANCE = 0.05
_MIN_USERS = 3
_MIN_RATE_RATIO = 2
#: The failure rate of the wider group counts as this many jobs in that of a narrower one.
_PRIOR_JOBS = 10
_MAX_LISTED_JOBS = 5


class Suspect(Struct):
    cluster: str
    node: str
    #: The attempts that succeeded or failed on the node, those that failed, and the users of those.
    jobs: int
    failed: int
    users: int
    failure_rate: float
    #: How often similar jobs failed on other nodes.
    expected_rate: float
    last_failure_time: datetime
    last_failed_jobs: list[str]


class _Evidence(NamedTuple):
    """Sums over some of a node's trials."""

    jobs: int = 0
    failed: int = 0
    #: The failures to expect from the rates of all nodes. The node's own jobs raise it, which keeps the test cautious.
    expected: float = 0
    expected_from_others: float = 0

    def plus(self, other: "_Evidence", sign: int = 1) -> "_Evidence":
        return _Evidence(
            self.jobs + sign * other.jobs,
            self.failed + sign * other.failed,
            self.expected + sign * other.expected,
            self.expected_from_others + sign * other.expected_from_others,
        )

    @property
    def log_chance(self) -> float:
        """The logarithm of Hoeffding's upper bound on the chance of so many failures on a good node."""
        if not 0 < self.expected < self.failed:
            return 0
        succeeded = self.jobs - self.failed
        of_successes = succeeded * math.log((self.jobs - self.expected) / succeeded) if succeeded else 0
        return self.failed * math.log(self.expected / self.failed) + of_successes


class _Counts:
    """The jobs and failures of each group of similar trials."""

    def __init__(self, trials: Iterable[Trial] = ()) -> None:
        self.jobs: Counter[Hashable] = Counter()
        self.failed: Counter[Hashable] = Counter()
        for trial in trials:
            keys = (*_groups_of(trial.workload), _hour_group(trial))
            self.jobs.update(keys)
            if trial.failed:
                self.failed.update(keys)

    def rate(self, groups: Iterable[Hashable], without: "_Counts", prior: float = 0.5, weight: int = 1) -> float:
        """Return the failure rate of the last of ever narrower groups. A small group is close to the one before."""
        for key in groups:
            failed = self.failed.get(key, 0) - without.failed.get(key, 0)
            jobs = self.jobs.get(key, 0) - without.jobs.get(key, 0)
            prior = (failed + weight * prior) / (jobs + weight)
            weight = _PRIOR_JOBS
        return prior


def _groups_of(workload: Workload) -> tuple[Hashable, ...]:
    partition, width, user, _, _ = workload
    return (partition, width), (partition, width, user), workload


def _hour_group(trial: Trial) -> Hashable:
    return hour_of(trial.end_time.timestamp())


@dataclass(frozen=True)
class _NodeTest:
    everywhere: _Counts
    max_log_chance: float

    def evidence_by_user(self, trials: Collection[Trial]) -> list[_Evidence]:
        here, nowhere = _Counts(trials), _Counts()
        by_user: dict[str, _Evidence] = defaultdict(_Evidence)
        for trial in trials:
            groups = _groups_of(trial.workload)
            elsewhere = self.everywhere.rate(groups, here)
            # When a file system fails, jobs fail on every node that is busy in that hour.
            elsewhere = max(elsewhere, self.everywhere.rate([_hour_group(trial)], here, elsewhere, _PRIOR_JOBS))
            expected = max(self.everywhere.rate(groups, nowhere), elsewhere)
            user = trial.workload.user
            by_user[user] = by_user[user].plus(_Evidence(1, trial.failed, expected, elsewhere))
        return list(by_user.values())

    def failing_evidence(self, trials: Collection[Trial]) -> _Evidence | None:
        """Return the evidence against a node, or None if chance or one or two users can explain it."""
        if len({trial.workload.user for trial in trials if trial.failed}) < _MIN_USERS:
            return None
        users = self.evidence_by_user(trials)
        total = _Evidence()
        for evidence in users:
            total = total.plus(evidence)
        rest = total
        for limit in (self.max_log_chance, math.log(_THIRD_USER_CHANCE)):
            # The worst user is the one without whom the rest looks most like chance.
            without = {evidence: rest.plus(evidence, sign=-1) for evidence in users}
            worst, rest = max(without.items(), key=lambda item: item[1].log_chance)
            users.remove(worst)
            if rest.log_chance > limit or rest.failed < _MIN_RATE_RATIO * rest.expected_from_others:
                return None
        return total


def find_suspects(cluster: str, jobs: Iterable[JobStats]) -> list[Suspect]:
    """Return the suspects among the nodes of one cluster's attempts, with the strongest evidence first."""
    trials = list(trials_of(jobs))
    by_node: dict[str, list[Trial]] = defaultdict(list)
    for trial in trials:
        for node in trial.nodes:
            by_node[node].append(trial)
    everywhere = _Counts(trial for trial in trials if not trial.is_repeat)
    test = _NodeTest(everywhere, math.log(_FALSE_ALARM_CHANCE / max(len(by_node), 1)))

    def evidence_against(node: str, blamed: set[str]) -> _Evidence | None:
        return test.failing_evidence([t for t in by_node[node] if not t.is_repeat and blamed.isdisjoint(t.nodes)])

    candidates = {node: evidence for node in by_node if (evidence := evidence_against(node, set()))}
    # A bad node also fails the jobs that it shares with good ones. So each must fail without those of worse suspects.
    suspects: dict[str, _Evidence] = {}
    for node, evidence in sorted(candidates.items(), key=lambda item: (item[1].log_chance, item[0])):
        # Nodes that only ever ran the same jobs cannot be told apart, and are all listed.
        if evidence_against(node, {other for other in suspects if by_node[other] != by_node[node]}):
            suspects[node] = evidence
    return [_suspect(cluster, node, by_node[node], evidence) for node, evidence in suspects.items()]


def _suspect(cluster: str, node: str, trials: list[Trial], evidence: _Evidence) -> Suspect:
    failures = sorted((trial for trial in trials if trial.failed), key=lambda trial: trial.end_time)
    return Suspect(
        cluster=cluster,
        node=node,
        jobs=len(trials),
        failed=len(failures),
        users=len({trial.workload.user for trial in failures}),
        failure_rate=round(len(failures) / len(trials), 4),
        expected_rate=round(evidence.expected_from_others / evidence.jobs, 4),
        last_failure_time=failures[-1].end_time,
        last_failed_jobs=[trial.full_id for trial in failures[-_MAX_LISTED_JOBS:]],
    )
