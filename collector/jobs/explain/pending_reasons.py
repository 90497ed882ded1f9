"""Slurm's pending reasons in plain words."""

import re
from typing import NamedTuple

from slurm.queue import reason_code

#: Stands for the time before a job became eligible, if no poll saw its reason.
NOT_ELIGIBLE = "NotEligible"
NO_REASON = "None"
_MAX_LENGTH = 200


class Meaning(NamedTuple):
    kind: str
    #: It completes "It waited 5m ...".
    text: str
    #: Whether Slurm counts a job with this reason as eligible to start.
    is_eligible: bool = True


_LAUNCH_FAILED = Meaning("held", "on hold, because Slurm could not launch it on a node", False)
_NODES_UNAVAILABLE = Meaning("nodes_unavailable", "for nodes that were down, drained or reserved")
_MEANINGS = {
    NO_REASON: Meaning("unknown", "for a reason that was not recorded"),
    NOT_ELIGIBLE: Meaning("not_eligible", "to become eligible, because of a hold, a dependency or a start time", False),
    "Priority": Meaning("priority", "behind jobs with a higher priority"),
    "Resources": Meaning("resources", "for other jobs to free the resources that it requested"),
    "Dependency": Meaning("dependency", "for a job that it depends on", False),
    "DependencyNeverSatisfied": Meaning("dependency_failed", "for a dependency that can never be met", False),
    "BeginTime": Meaning("begin_time", "for its start time, which --begin or a requeue sets", False),
    "JobHeldUser": Meaning("held", "on a hold that its owner can lift with `scontrol release`", False),
    "JobHeldAdmin": Meaning("held", "on a hold that only an administrator can lift", False),
    "JobHoldMaxRequeue": Meaning("held", "on hold, because it was requeued too often", False),
    "job requeued in held state": Meaning("held", "on hold after a requeue", False),
    "launch failed requeued held": _LAUNCH_FAILED,
    "user env retrieval failed requeued held": _LAUNCH_FAILED,
    "JobArrayTaskLimit": Meaning("limit", "for other tasks of its array, of which only some may run at once", False),
    "ReqNodeNotAvail": _NODES_UNAVAILABLE,
    "NodeDown": _NODES_UNAVAILABLE,
    "Reservation": Meaning("reservation", "for its reservation to start"),
    "Licenses": Meaning("resources", "for a licence"),
    "PartitionDown": Meaning("partition", "because its partition was down"),
    "PartitionInactive": Meaning("partition", "because its partition was inactive"),
    "PartitionTimeLimit": Meaning("invalid_request", "because its time limit is longer than its partition allows"),
    "PartitionNodeLimit": Meaning("invalid_request", "because its partition does not allow this number of nodes"),
    "PartitionConfig": Meaning("invalid_request", "because its partition cannot provide what it requested"),
    "BadConstraints": Meaning("invalid_request", "because no nodes match its constraints"),
    "InvalidAccount": Meaning("invalid_request", "because its account was not valid"),
    "InvalidQOS": Meaning("invalid_request", "because its QOS was not valid"),
    "AccountNotAllowed": Meaning("invalid_request", "because its account may not use its partition"),
    "QOSNotAllowed": Meaning("invalid_request", "because its QOS may not use its partition"),
    "Cleaning": Meaning("resources", "for Slurm to clean up after its last run"),
    "Prolog": Meaning("resources", "for the site's prolog script"),
}
#: For the families of reasons. The first pattern that matches counts.
_MEANINGS_BY_PATTERN = {
    "Nodes required for job": _NODES_UNAVAILABLE,
    "(QOS|Assoc)(Min|.*Per(Job|Node))": Meaning(
        "invalid_request", "because its request is outside a limit for one job"
    ),
    "(QOS|Assoc)Grp(?!.*Run).*(Minutes|Wall)": Meaning("limit", "because its account or QOS had too few hours left"),
    "QOS.*PerUser": Meaning("limit", "because its owner's other jobs had reached a limit of the QOS"),
    "Max.*PerAccount": Meaning("limit", "because its account's other jobs had reached a limit of the QOS"),
    "QOS": Meaning("limit", "because a limit of its QOS was reached"),
    "Assoc": Meaning("limit", "because a limit of its owner or its account was reached"),
}
_OTHER = Meaning("other", "for a reason that Slurm's manual for squeue explains")


def code_of(reason: str | None) -> str:
    return reason_code(reason or "")[:_MAX_LENGTH]


def meaning_of(code: str) -> Meaning:
    by_pattern = (meaning for pattern, meaning in _MEANINGS_BY_PATTERN.items() if re.match(pattern, code))
    return _MEANINGS.get(code) or next(by_pattern, _OTHER)
