"""The `hook` record: one run of a prolog or an epilog. An absent field is unknown."""

from spool.records.base import NodeAttributes, Uint


class Hook(NodeAttributes):
    #: `prolog`, `epilog`, `prolog_slurmctld` or `epilog_slurmctld`.
    hook: str | None = None
    job_id: str | None = None
    restart_count: Uint | None = None
    sluid: str | None = None
    uid: Uint | None = None
    user: str | None = None
    name: str | None = None
    account: str | None = None
    partition: str | None = None
    nodes: str | None = None
    array_job_id: Uint | None = None
    array_task_id: Uint | None = None
    het_job_id: Uint | None = None
    het_job_offset: Uint | None = None
    gpus: list[Uint] | None = None
    exit_code: Uint | None = None
    signal: Uint | None = None
