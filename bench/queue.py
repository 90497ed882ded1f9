"""`queue --elements` on 100,000 elements, beside `json.loads` on them."""

import json
import random
import sys
from pathlib import Path

from bench.measure import best, jobspool, show
from collector.queue.elements import STATUSES

_SITES = [f"T{n % 3 + 1}_SITE_{n}" for n in range(60)]


def _element(rng: random.Random) -> dict[str, object]:
    """No two have the same sites, which is the worst case."""
    status = rng.choice(("Available",) * 8 + STATUSES)
    return {
        "Status": status,
        "Jobs": rng.randrange(1, 1000),
        "Priority": rng.randrange(50) * 10_000,
        "ChildQueueUrl": None if status == "Available" else f"http://agent{rng.randrange(12)}.example:5984",
        "SiteWhitelist": rng.sample(_SITES, rng.randrange(1, 20)),
        "SiteBlacklist": rng.sample(_SITES, rng.randrange(3)),
        "Inputs": {f"/dataset#{rng.getrandbits(128):x}": rng.sample(_SITES, 5)},
        "ParentFlag": False,
        "ParentData": {},
        "PileupData": {"/pileup": _SITES[:15]} if rng.random() < 0.3 else {},
        "NoInputUpdate": rng.random() < 0.2,
        "NoPileupUpdate": False,
    }


def run(directory: Path) -> None:
    rng, costs = random.Random(1), []
    for count in (100_000, 400_000):
        (path := directory / f"{count}.json").write_text(json.dumps([_element(rng) for _ in range(count)]))
        costs.append(best(jobspool(directory, "queue", "--elements", path, "--format", "json")).cpu_seconds)
    peer = best(
        [sys.executable, "-c", "import json, sys; json.loads(open(sys.argv[1]).read())", directory / "100000.json"]
    )
    show("100,000 elements, with the start-up", costs[0], "CPU s")
    show("against json.loads", costs[0] / peer.cpu_seconds, "times", most=5)
    show("400,000 elements, against 100,000", costs[1] / costs[0], "times", most=4.8)
