"""The `queue` record: one summary of the job queue. The metrics have WorkQueue's names and structure."""

from spool.records.base import Attributes, RecordStruct, Ufloat, Uint


class Work(RecordStruct):
    """The totals of a group of elements: their number, the sum of their jobs, and the jobs of the largest one.

    The agent, status and priority are set only if the group has them in common and no enclosing key gives them.
    """

    agent_name: str | None = None
    status: str | None = None
    priority: int | float | None = None
    num_elem: Uint | None = None
    sum_jobs: int | float | None = None
    max_jobs_elem: int | float | None = None


class Site(RecordStruct):
    """A Slurm partition."""

    name: str
    state: str
    nodes: Uint
    idle_nodes: Uint
    running_jobs: Uint


class UnrunnableJob(RecordStruct):
    """A pending job or array that cannot run in any of its partitions."""

    job_id: str
    jobs: Uint
    reason: str


class DownComponent(RecordStruct):
    """A source of the collector that is failing or has stopped."""

    name: str
    error_message: str


#: A metric by status, and then by site.
BySite = dict[str, dict[str, Work]]


class Queue(Attributes, omit_defaults=False):
    agent_url: str = ""
    agent_version: str = ""
    total_query_time: Uint = 0
    down_components: list[str] = []
    down_component_detail: list[DownComponent] = []
    workByStatus: dict[str, Work] = {}
    workByStatusAndPriority: dict[str, list[Work]] = {}
    workByAgentAndStatus: list[Work] = []
    workByAgentAndPriority: list[Work] = []
    uniqueJobsPerSite: BySite = {}
    possibleJobsPerSite: BySite = {}
    uniqueJobsPerSiteAAA: BySite = {}
    possibleJobsPerSiteAAA: BySite = {}
    # WorkQueue does not have the remaining fields. The next two are the unique jobs without rounding up.
    exactJobsPerSite: BySite = {}
    exactJobsPerSiteAAA: BySite = {}
    #: Whether each priority stands for a band of priorities that starts at that value.
    priorities_banded: bool = False
    # The remaining fields are set only for Slurm's queue.
    #: Finished jobs are counted for this long after their end.
    finished_seconds: Ufloat | None = None
    jobs_by_state: dict[str, Uint] = {}
    sites: list[Site] = []
    stranded: list[UnrunnableJob] = []
    #: The number of pending jobs for each of Slurm's reason codes, most common first. Each array task counts as a job.
    pending_by_reason: dict[str, Uint] = {}
