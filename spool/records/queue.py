"""The `queue` record: one summary of the work that waits. The metrics have WorkQueue's names and shapes."""

from spool.records.base import Attributes, Ufloat, Uint, Wire


class Work(Wire):
    """Some elements' count, and the sum and the most of their jobs. What they share is named where no key does."""

    agent_name: str | None = None
    status: str | None = None
    priority: int | float | None = None
    num_elem: Uint | None = None
    sum_jobs: int | float | None = None
    max_jobs_elem: int | float | None = None


class Site(Wire):
    """A partition."""

    name: str
    state: str
    nodes: Uint
    idle_nodes: Uint
    running_jobs: Uint


class Stranded(Wire):
    """Work that can run nowhere."""

    job_id: str
    jobs: Uint
    reason: str


class DownComponent(Wire):
    name: str
    error_message: str


#: By status, then by site.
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
    # The rest is ours. The first two are the unique jobs, not rounded up.
    exactJobsPerSite: BySite = {}
    exactJobsPerSiteAAA: BySite = {}
    #: Whether each priority is the lowest of a band.
    priorities_banded: bool = False
    # Only Slurm has these.
    finished_seconds: Ufloat | None = None
    jobs_by_state: dict[str, Uint] = {}
    sites: list[Site] = []
    stranded: list[Stranded] = []
    #: The number of pending jobs for each of Slurm's reason codes, most common first. Each array task counts as a job.
    pending_by_reason: dict[str, Uint] = {}
