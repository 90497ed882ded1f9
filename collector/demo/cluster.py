"""The generated cluster's name, nodes and users."""

from typing import NamedTuple

from spool.records.times import DAY

CLUSTER = "generated-demo"
HEAD_NODE = "head"
HISTORY_SECONDS = 2 * DAY
#: How often the nodes are sampled and Slurm is polled. A real agent's default of a minute would take too long.
INTERVAL_SECONDS = 300
KB_PER_GB = 1 << 20
GPU_TYPE = "a100"
GPU_MEMORY_KB = 80 * KB_PER_GB


class Node(NamedTuple):
    name: str
    partition: str
    cpus: int = 32
    memory_gb: int = 128
    gpus: int = 0
    #: The samplers that measure its energy.
    samplers: tuple[str, ...] = ()


NODES = (
    Node("c01", "cpu", samplers=("rapl",)),
    Node("c02", "cpu", samplers=("rapl",)),
    Node("c03", "cpu", samplers=("rapl",)),
    Node("c04", "cpu", samplers=("rapl", "ipmi")),
    Node("c05", "cpu", samplers=("rapl", "ipmi")),
    Node("c06", "cpu", samplers=("ipmi",)),
    Node("c07", "cpu", samplers=("rapl",)),
    Node("c08", "cpu", samplers=("ipmi",)),
    Node("c09", "cpu"),
    Node("c10", "cpu"),
    Node("g01", "gpu", memory_gb=256, gpus=4, samplers=("rapl", "ipmi")),
    Node("g02", "gpu", memory_gb=256, gpus=4, samplers=("rapl",)),
)


class User(NamedTuple):
    name: str
    uid: int
    account: str


_ACCOUNTS = ("physics",) * 3 + ("chemistry",) * 3 + ("biology",) * 2 + ("climate",) * 2 + ("ai",) * 2
#: By number: `USERS[1]` is user01.
USERS = {number: User(f"user{number:02}", 5000 + number, account) for number, account in enumerate(_ACCOUNTS, 1)}
