"""The hardware faults on an attempt's nodes and GPUs while it ran."""

from collections import defaultdict
from dataclasses import replace

from collector.archive.reader import Source
from collector.jobs.efficiency import EfficiencyCalculator
from collector.jobs.usage import short
from spool.query import Query
from spool.records.decode import decode
from spool.records.hardware import Hardware
from spool.records.sonar import SysinfoAttributes, SysinfoGpuCard
from spool.records.times import DAY


def _bus(address: str) -> str:
    """The kernel writes `0000:3b:00`, and NVIDIA's library `00000000:3B:00.0`."""
    return address.lower().partition(".")[0].lstrip("0")


def faults_of(source: Source, appraisal: EfficiencyCalculator) -> list[Hardware]:
    """A fault that is known to be another job's, or on a GPU that it did not have, is left out."""
    run, nodes = appraisal.run, frozenset(map(short, (*appraisal.hosts, *appraisal.places)))
    if appraisal.start is None or not nodes:
        return []
    clusters = frozenset(source.site.spellings(run.cluster))
    query = Query(frozenset({"hardware"}), clusters, nodes, start=appraisal.start, end=appraisal.end + 1)
    faults = [f for s in source.read(query) if (f := decode(s.line, Hardware)).job_id in (None, run.job_id)]
    with_gpus = frozenset(short(fault.node) for fault in faults if fault.kind == "xid")
    query = replace(query, kinds=frozenset({"sysinfo"}), nodes=with_gpus, start=max(query.start - 2 * DAY, 0))
    cards = {short(s.node): decode(s.line, SysinfoAttributes).cards for s in (source.read(query) if with_gpus else ())}
    others = _gpus_of_others(appraisal, cards)
    ours = (f for f in faults if f.kind != "xid" or (short(f.node), _bus(f.component or "")) not in others)
    return sorted(ours, key=lambda fault: fault.time)


def _gpus_of_others(appraisal: EfficiencyCalculator, cards: dict[str, list[SysinfoGpuCard]]) -> set[tuple[str, str]]:
    """The node and bus of each GPU that it did not have: by the prolog, or else by samples that show all its GPUs."""
    run, tracks = appraisal.run, appraisal.usage.tracks
    held: dict[str, set[int]] = defaultdict(set)
    for hook in run.lifecycle.hooks if run.lifecycle else ():
        held[short(hook.node)].update(hook.gpus or ())
    used: dict[str, set[str | int]] = defaultdict(set)
    for place, track in tracks.items():
        used[short(place.name)].update(track.cards)
    all_seen = run.cores and sum(len(track.cards) for track in tracks.values()) >= (run.gpus or 0)
    return {
        (node, _bus(card.address))
        for node in cards
        for card in cards[node]
        if (held[node] or all_seen) and card.index not in held[node] and used[node].isdisjoint({card.uuid, card.index})
    }
