"""Converting a queue summary to a WMStats document or to MonIT documents."""

from typing import Any

import msgspec

from spool.records.queue import Queue, Work

Document = dict[str, Any]


def wmstats_document(queue: Queue) -> Document:
    """Return the summary as one nested WMStats document."""
    header = {"_id": queue.agent_url, "type": "agent_info", "agent_team": "", "timestamp": int(queue.time.timestamp())}
    document: Document = header | dict(msgspec.to_builtins(queue))
    del document["pending_by_reason"]  # only the record and the table have it
    return document


def monit_documents(queue: Queue) -> list[Document]:
    """Return the summary as flat MonIT documents. The order is fixed, as a document's index is part of its id."""
    documents: list[Document] = []

    def add(kind: str, work: Work, **keys: object) -> None:
        documents.append({"agent_url": queue.agent_url, "type": kind, **keys, **msgspec.to_builtins(work)})

    for status, work in queue.workByStatus.items():
        add("work_info", work if work.num_elem else Work(num_elem=0, sum_jobs=0, max_jobs_elem=0), status=status)
    for status, works in queue.workByStatusAndPriority.items():
        for work in works:
            add("work_prio_status", work, status=status)
    for kind, works in (("status", queue.workByAgentAndStatus), ("prio", queue.workByAgentAndPriority)):
        for work in works:
            add(f"work_agent_{kind}", work)
    for kind, metric in (
        ("unique", queue.uniqueJobsPerSite),
        ("possible", queue.possibleJobsPerSite),
        ("uniqueAAA", queue.uniqueJobsPerSiteAAA),
        ("possibleAAA", queue.possibleJobsPerSiteAAA),
    ):
        for status, sites in metric.items():
            for site, work in sites.items():
                add(f"work_site_{kind}", work, status=status, site_name=site)
    return documents
