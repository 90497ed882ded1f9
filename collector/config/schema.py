"""The config's keys. `make docs` generates `conf/jobspool.toml` and `docs/config.md` from this module."""

from typing import Annotated, Literal

from msgspec import Meta, field

from collector.config.notify import Notify
from collector.config.remotes import Inbox, Publisher, Target
from collector.config.reporting import Energy, Prices, StatedCapacity
from collector.config.section import Section, about
from collector.config.self_service import SelfService
from collector.units import Age, Bytes, Seconds, StorageSize

#: The name of a target, an inbox or a publisher.
Label = Annotated[str, Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,63}\Z")]


class Directories(Section, frozen=True):
    """Other locations for the directories that are normally under `root`. Create an empty marker file in each
    directory that you set here: `.jobspool-spool` in the spool, `.jobspool-archive` in the archive, and so on. The
    marker lets jobspool tell an empty directory from a file system that is not mounted."""

    outbox: Annotated[
        str | None,
        about(
            "Where a node keeps its records until it ships them to the spool. Use a local disk.",
            '"/var/spool/jobspool"',
        ),
    ] = None
    spool: Annotated[
        str | None,
        about(
            "Where all nodes' records wait to be archived. Usually on a shared file system.",
            '"/shared/jobspool/spool"',
        ),
    ] = None
    archive: Annotated[
        str | None,
        about("Where sealed records are stored. Its file system must support file locks.", '"/data/jobspool/archive"'),
    ] = None
    rejected: Annotated[
        str | None,
        about("Where invalid input is kept. Only the collector's account can read it.", '"/data/jobspool/rejected"'),
    ] = None
    state: Annotated[
        str | None,
        about(
            "Where the collector keeps its indexes and working state, which it can rebuild. Use a local disk.",
            '"/var/cache/jobspool"',
        ),
    ] = None


class Merge(Section, frozen=True):
    """The merge, which checks the records in the spool and seals them into the archive, one hour at a time."""

    interval: Annotated[Seconds, about("How often `jobspool serve` runs the merge.")] = Seconds(60)
    grace: Annotated[
        Seconds, about("How long to wait for late records after an hour has ended, before that hour is sealed.")
    ] = Seconds(600)
    workers: Annotated[
        int,
        Meta(ge=1),
        about(
            "The maximum number of processes that read a large backlog or import. The number of CPUs also limits it."
        ),
    ] = 4


class Slurm(Section, frozen=True):
    """How the collector polls Slurm for jobs and node states."""

    enabled: Annotated[
        Literal["auto"] | bool,
        about(
            'Whether to poll Slurm: true, false or "auto". '
            '"auto" polls if Slurm\'s commands are in PATH and a Slurm config is found.'
        ),
    ] = "auto"
    backend: Annotated[
        Literal["commands", "pyslurm"],
        about(
            'How to query Slurm. "commands" runs squeue, sacct and sinfo. '
            '"pyslurm" uses that library, and falls back to the commands if it fails.'
        ),
    ] = "commands"
    interval: Annotated[
        Seconds,
        about(
            "How often `jobspool serve` polls. "
            "Without Slurm accounting, keep it well below MinJobAge in slurm.conf, or jobs will be missed."
        ),
    ] = Seconds(60)
    timeout: Annotated[Seconds, about("The timeout for each query to Slurm.")] = Seconds(120)
    overlap: Annotated[
        Seconds,
        about(
            "The minimum overlap of each accounting query with the previous one. "
            "Set it to the longest delay with which a job record may reach slurmdbd."
        ),
    ] = Seconds(600)
    window: Annotated[
        Seconds | None,
        about(
            "The longest range of time that one accounting query may cover. "
            "If unset, the range adapts automatically, up to 7 days.",
            '"6h"',
        ),
    ] = None
    sensitive_fields: Annotated[
        bool,
        about(
            "Whether to archive each job's submit line, work directory and output path, which can contain secrets. "
            "If false, they are not requested from Slurm."
        ),
    ] = True


class Queue(Section, frozen=True):
    """Summaries of Slurm's queue, which the collector stores as `queue` records. See docs/queue.md."""

    interval: Annotated[Seconds, about("How often the collector stores a summary. 0 disables this.")] = Seconds(600)
    finished: Annotated[Seconds, about("A summary also includes jobs that ended at most this long ago.")] = Seconds(600)
    priority_bands: Annotated[
        list[int],
        about(
            "Groups the jobs' priorities into bands. Give the lowest priority of each band. If unset, and there are "
            "more than 100 different priorities, they are rounded down to two significant digits.",
            "[0, 1000, 10000]",
        ),
    ] = []
    agent_url: Annotated[
        str, about("The value of each summary's `agent_url` field, which tells receivers who sent it.")
    ] = "global_workqueue"


class Follow(Section, frozen=True):
    """Files that other programs write. The collector follows them: it reads new lines as they are added."""

    interval: Annotated[
        Seconds,
        about("How often `jobspool serve` scans the files. On a local file system, a change also starts a scan."),
    ] = Seconds(30)
    timeout: Annotated[
        Seconds, about("How long `jobspool collect` waits for a scan to end. A hung mount can block a scan.")
    ] = Seconds(1800)
    logs: Annotated[
        list[str],
        about(
            "Glob patterns of jobstate logs and HTCondor event logs. `**` matches any number of directories.",
            '["/home/*/workflows/**/jobstate.log"]',
        ),
    ] = []
    sonar: Annotated[
        list[str],
        about(
            "Directory trees that a running Sonar writes to, or glob patterns of files to which records are appended.",
            '["/var/lib/sonar/data"]',
        ),
    ] = []
    hardware: Annotated[
        list[str],
        about(
            "Glob patterns of files with hardware errors: kernel logs in syslog format, HWERR logs and Redfish events.",
            '["/var/log/nodes/*.log"]',
        ),
    ] = []
    timezone: Annotated[
        str | None,
        about(
            "The time zone of log timestamps that have no zone. If unset, this machine's zone is used.",
            '"America/Chicago"',
        ),
    ] = None


class Agent(Section, frozen=True):
    """The agent, which runs on each node. It takes samples, and ships them from the node's outbox to the spool."""

    interval: Annotated[
        Seconds,
        about(
            "How often to take a sample. Samples are aligned to the clock, for example at each full minute, "
            "so all nodes sample at the same time."
        ),
    ] = Seconds(60)
    offset: Annotated[Seconds, about("Shifts every sampling time by this much. It may be negative.")] = Seconds(0)
    timeout: Annotated[
        Seconds, about("The timeout for each sampler. A sampler that takes longer is reported and restarted.")
    ] = Seconds(30)
    heartbeat: Annotated[Seconds, about("How often the agent writes a heartbeat: a record of its own health.")] = (
        Seconds(300)
    )
    ship_interval: Annotated[
        Seconds,
        about(
            "How often to ship records to the spool. 0 ships after every sample. "
            'At a large site, use a value such as "10m" to create fewer files.'
        ),
    ] = Seconds(0)
    ship_spread: Annotated[
        Seconds,
        about(
            "If `ship_interval` is 0, each node waits a different time before it ships, to spread the load on the file "
            "server. This is the longest wait. The wait is also limited to half of the sampling interval."
        ),
    ] = Seconds(20)
    outbox_cap: Annotated[
        Bytes,
        about(
            "The maximum size of the outbox, which grows while the spool cannot be reached. "
            "When it is full, its oldest records are deleted."
        ),
    ] = Bytes(256 << 20)
    job_file: Annotated[
        str | None,
        about(
            "For schedulers other than Slurm: a local file that names the node's current job, in the format of the "
            "LDMS monitoring system's jobinfo file.",
            '"/var/run/ldms.jobinfo"',
        ),
    ] = None


class Processes(Section, frozen=True):
    """Which processes are included in a sample. A process is idle if it uses less than 1% of a CPU and no GPU. Idle
    kernel threads are always excluded."""

    exclude_system_users: Annotated[
        bool, about("Exclude idle processes whose user ID is below 1000, unless they belong to a batch job.")
    ] = False
    exclude_idle: Annotated[bool, about("Exclude all idle processes, unless they belong to a batch job.")] = False
    exclude_commands: Annotated[
        list[str],
        about("Exclude every process whose command name starts with one of these, for all users.", '["sshd", "tmux"]'),
    ] = []
    rollup: Annotated[
        bool,
        about("Combine a job's processes into one entry if they have the same parent and command, and no children."),
    ] = False


class Hardware(Section, frozen=True):
    """The site's own files for decoding hardware errors. See docs/hardware.md."""

    maps: Annotated[
        list[str],
        about("Register maps, which describe the bits of error registers. Give files or directories.", '["maps"]'),
    ] = []
    names: Annotated[
        list[str],
        about(
            "Files that list the names of Xid codes, SEDC scan IDs or Redfish messages, or the locations of nodes.",
            '["scanids.csv"]',
        ),
    ] = []


class Health(Section, frozen=True):
    """Monitoring of the collector itself. See docs/operations.md."""

    textfile: Annotated[
        str | None,
        about(
            "Write Prometheus metrics to this file after each merge, for node_exporter's textfile collector.",
            '"/var/lib/prometheus/node-exporter/jobspool.prom"',
        ),
    ] = None


class Prune(Section, frozen=True):
    """Deleting old data. If neither key is set, nothing is deleted automatically. Otherwise `jobspool collect` and
    `jobspool serve` prune once a day."""

    keep: Annotated[
        dict[str, Age],
        about(
            "How long to keep each record type, in hours (h), days (d), weeks (w) or years (y). "
            "The name `rejected` stands for rejected input, and `default` for everything that is not listed.",
            '{ sample = "180d", cgroup = "180d", gpu = "180d", metrics = "90d", rejected = "30d" }',
        ),
    ] = {}
    max_size: Annotated[
        StorageSize | None,
        about(
            "The maximum size of the archive and rejected/ together. "
            "The oldest data is deleted first, and rejected/ may use at most a quarter of this size.",
            '"2T"',
        ),
    ] = None


class Limits(Section, frozen=True):
    """Limits that protect the collector from oversized input."""

    record_size: Annotated[Bytes, about("The maximum size of a record. A larger one is rejected.")] = Bytes(64 << 20)
    # No record type is deeper than 12 levels. The minimum is 12, so that records of known types never need a depth
    # check.
    nesting: Annotated[
        int,
        Meta(ge=12, le=256),
        about("The maximum depth of a record's JSON, from 12 to 256. A deeper record is rejected."),
    ] = 64
    host_names: Annotated[
        int,
        Meta(ge=1),
        about(
            "The maximum number of names in a host list such as `c[1-100]`. A longer list is not accepted. "
            "A list inside a record is also limited to 65,536 names."
        ),
    ] = 1_000_000
    pass_size: Annotated[
        Bytes,
        about(
            "How much data the collector reads in one pass from one producer (such as a node) or one followed file. "
            "The rest is read in the next pass."
        ),
    ] = Bytes(1 << 30)


class Config(Section, frozen=True):
    """jobspool reads the config file that --config names. Without that option it reads $JOBSPOOL_CONFIG, and without
    that variable /etc/jobspool/jobspool.toml. Every key is optional. Write durations as "30s", "10m", "2h" or "7d",
    and sizes as "64M" or "2G" (powers of 1024). A relative path is relative to the config file's directory."""

    root: Annotated[
        str | None,
        about(
            "The data directory. It contains outbox/, spool/, archive/, rejected/ and state/. "
            "If unset, $XDG_STATE_HOME/jobspool is used.",
            '"/var/lib/jobspool"',
        ),
    ] = None
    cluster: Annotated[
        str | None,
        about(
            "The cluster name that is written into every record. Do not change it after collection has started. "
            "If unset, Slurm's ClusterName is used, or the host name on a machine without Slurm.",
            '"fox.example"',
        ),
    ] = None
    node: Annotated[
        str | None,
        about(
            "The node name that is written into this machine's records. It should be Slurm's NodeName. "
            "If unset, the host name is used.",
            '"c1-4"',
        ),
    ] = None
    timezone: Annotated[
        str,
        about(
            "The time zone in which commands show times, and read times that have no zone. "
            'Use a name such as "Europe/Oslo", an offset such as "-08:00", or "local". It does not affect JSON and CSV.'
        ),
    ] = "UTC"
    aliases: Annotated[
        dict[str, str],
        about(
            'Other names for a cluster, each written as ALIAS = "FULL NAME". '
            "A command that is given any of a cluster's names finds the records stored under all of them.",
            'fox = "fox.example"',
        ),
    ] = {}
    folders: Directories = field(default_factory=Directories)
    merge: Merge = field(default_factory=Merge)
    slurm: Slurm = field(default_factory=Slurm)
    queue: Queue = field(default_factory=Queue)
    follow: Follow = field(default_factory=Follow)
    agent: Agent = field(default_factory=Agent)
    samplers: Annotated[
        dict[str, dict[str, str | int | float | bool]],
        about(
            "The samplers that the agent runs. `sample`, `cgroup` and `sysinfo` run unless you set `enabled = false` "
            "for them. "
            "Any other sampler runs only if it is listed here. Every sampler accepts the keys `interval`, `offset`, "
            "`timeout` and `on_hook`, and may have keys of its own. See docs/samplers.md.",
            "meminfo = {}",
            'netdev = { interval = "10s", exclude = "lo" }',
        ),
    ] = {}
    processes: Processes = field(default_factory=Processes)
    hardware: Hardware = field(default_factory=Hardware)
    health: Health = field(default_factory=Health)
    prune: Prune = field(default_factory=Prune)
    energy: Energy = field(default_factory=Energy)
    prices: Prices = field(default_factory=Prices)
    capacity: Annotated[
        dict[Label, StatedCapacity],
        about(
            "A cluster's size, for the times in which it was not recorded, such as those of imported history. "
            "`jobspool usage` needs it for utilisation. Give each entry a name. See docs/usage.md.",
            "first = { cores = 2048 }",
            "expanded = { cores = 4096, gpus = 16, since = 2019-06-01 }",
        ),
    ] = {}
    self_service: SelfService = field(default_factory=SelfService)
    notify: Notify = field(default_factory=Notify)
    targets: Annotated[
        dict[Label, Target],
        about(
            "Destinations to which the collector exports sealed hours. Give each one a name. See docs/export.md.",
            'centre = { to = "/shared/out" }',
        ),
    ] = {}
    inboxes: Annotated[
        dict[Label, Inbox],
        about(
            "Locations from which the collector imports other sites' exports. Give each one a name. "
            "See docs/export.md.",
            'partners = { path = "/srv/inbox" }',
        ),
    ] = {}
    publishers: Annotated[
        dict[Label, Publisher],
        about(
            "STOMP brokers and OpenSearch or Elasticsearch servers to which the collector sends records as they "
            "arrive. Give each one a name. See docs/publish.md.",
            'monit = { brokers = ["mq.example:61614"], destination = "/topic/workqueue", cert_file = "client.pem" }',
            'search = { url = "https://search.example:9200", user = "jobspool", password_file = "search.password" }',
        ),
    ] = {}
    limits: Limits = field(default_factory=Limits)

    def full_cluster_name(self, cluster: str) -> str:
        """Return the name that an alias stands for. Any other name is returned as it is."""
        return self.aliases.get(cluster, cluster)

    def all_cluster_names(self, cluster: str) -> frozenset[str]:
        """Return every name of a cluster: its full name and its aliases."""
        full_name = self.full_cluster_name(cluster)
        return frozenset({cluster, full_name, *(alias for alias, name in self.aliases.items() if name == full_name)})
