"""The config's keys. `conf/jobspool.toml` and `docs/config.md` are generated from this by `make docs`."""

from typing import Annotated, Literal

from msgspec import Meta, field

from collector.config.remotes import Inbox, Publisher, Target
from collector.config.section import Section, about
from collector.units import Age, Bytes, Room, Seconds

Label = Annotated[str, Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,63}\Z")]


class Directories(Section, frozen=True):
    """Directories moved out of the root. Each must hold an empty file called .jobspool-spool (or .jobspool-archive,
    and so on), so that a file system that is not mounted is never taken for an empty one."""

    outbox: Annotated[str | None, about("Keep it on a local disk.", '"/var/spool/jobspool"')] = None
    spool: Annotated[str | None, about("Usually on a shared file system.", '"/shared/jobspool/spool"')] = None
    archive: Annotated[str | None, about("Its file system must have locks.", '"/data/jobspool/archive"')] = None
    rejected: Annotated[str | None, about("Private to the collector.", '"/data/jobspool/rejected"')] = None
    state: Annotated[str | None, about("Keep it on a local disk.", '"/var/cache/jobspool"')] = None


class Merge(Section, frozen=True):
    """Sealing the spool into the archive."""

    interval: Annotated[Seconds, about("How often `serve` merges.")] = Seconds(60)
    grace: Annotated[Seconds, about("How long after its end an hour is sealed.")] = Seconds(600)
    workers: Annotated[
        int, Meta(ge=1), about("The most processes that read a large backlog, if there are so many cores.")
    ] = 4


class Slurm(Section, frozen=True):
    """Polling Slurm."""

    enabled: Annotated[
        Literal["auto"] | bool,
        about(
            '"auto" polls if Slurm\'s commands are on the path and it has a config. true and false force the answer.'
        ),
    ] = "auto"
    backend: Annotated[
        Literal["commands", "pyslurm"], about('"commands", or "pyslurm", which falls back to the commands.')
    ] = "commands"
    interval: Annotated[
        Seconds, about("How often `serve` polls. Without accounting, keep it well below Slurm's MinJobAge.")
    ] = Seconds(60)
    timeout: Annotated[Seconds, about("The deadline of each call.")] = Seconds(120)
    overlap: Annotated[
        Seconds, about("How late slurmdbd may get a record. Each window reaches back at least this far.")
    ] = Seconds(600)
    window: Annotated[
        Seconds | None,
        about("The most that one call to accounting covers. Without it the window adapts, up to 7 days.", '"6h"'),
    ] = None


class Queue(Section, frozen=True):
    """Summaries of Slurm's queue."""

    interval: Annotated[Seconds, about("How often the collector archives one. 0 is never.")] = Seconds(600)
    finished: Annotated[Seconds, about("Jobs that ended this long ago still count as finished work.")] = Seconds(600)
    priority_bands: Annotated[
        list[int],
        about(
            "The lowest priority of each band. Without it, more than 100 priorities are cut to two digits.",
            "[0, 1000, 10000]",
        ),
    ] = []
    agent_url: Annotated[str, about("What the documents call their sender.")] = "global_workqueue"


class Follow(Section, frozen=True):
    """Following files that other programs write."""

    interval: Annotated[
        Seconds, about("How often `serve` scans. On a local file system it also notices a change at once.")
    ] = Seconds(30)
    timeout: Annotated[Seconds, about("How long `collect` waits for a scan, which a hung mount can hold.")] = Seconds(
        1800
    )
    logs: Annotated[
        list[str],
        about(
            "Globs of jobstate logs and Condor event logs. ** matches any depth of directories.",
            '["/home/*/workflows/**/jobstate.log"]',
        ),
    ] = []
    sonar: Annotated[
        list[str],
        about("Trees that a running Sonar writes, or globs of growing files of records.", '["/var/lib/sonar/data"]'),
    ] = []
    hardware: Annotated[
        list[str],
        about(
            "Globs of kernel logs as syslog writes them, HWERR logs, and Redfish events.", '["/var/log/nodes/*.log"]'
        ),
    ] = []
    timezone: Annotated[
        str | None,
        about("The zone of logs' times that have none. Without it: the machine's.", '"America/Chicago"'),
    ] = None


class Agent(Section, frozen=True):
    """The agent on each node."""

    interval: Annotated[Seconds, about("Samples fall on its multiples since the epoch.")] = Seconds(60)
    offset: Annotated[Seconds, about("Added to those times. It may be negative.")] = Seconds(0)
    timeout: Annotated[Seconds, about("A sampler that takes longer is reported, and started anew.")] = Seconds(30)
    heartbeat: Annotated[Seconds, about("How often the agent leaves a heartbeat.")] = Seconds(300)
    ship_interval: Annotated[
        Seconds,
        about('0 ships after every sample. A large site can ship a batch every "10m", and so make fewer files.'),
    ] = Seconds(0)
    ship_spread: Annotated[
        Seconds, about("Each node waits its own share of this, or of half the interval if that is less, to ship.")
    ] = Seconds(20)
    outbox_cap: Annotated[
        Bytes, about("While the spool is out of reach the outbox grows to this. Then its oldest records go.")
    ] = Bytes(256 << 20)
    job_file: Annotated[
        str | None,
        about(
            "For other schedulers: the local file that names the node's job, as for LDMS.", '"/var/run/ldms.jobinfo"'
        ),
    ] = None


class Processes(Section, frozen=True):
    """What a sample leaves out. Idle kernel threads always are. A process is busy with 1% of a core, or any use
    of a GPU."""

    exclude_system_users: Annotated[bool, about("Users below id 1000, but no batch job and nothing busy.")] = False
    exclude_idle: Annotated[bool, about("Whatever is neither busy nor in a batch job.")] = False
    exclude_commands: Annotated[
        list[str], about("Commands that start with one of these, whoever runs them.", '["sshd", "tmux"]')
    ] = []
    rollup: Annotated[bool, about("Sum a batch job's childless processes that have one parent and command.")] = False


class Hardware(Section, frozen=True):
    """Decoding hardware errors. See docs/hardware.md."""

    maps: Annotated[list[str], about("The site's register maps, or directories of them.", '["maps"]')] = []
    names: Annotated[
        list[str],
        about("Lists of Xids, SEDC scan ids, Redfish messages, or nodes and their places.", '["scanids.csv"]'),
    ] = []


class Health(Section, frozen=True):
    """The collector's own health."""

    textfile: Annotated[
        str | None,
        about(
            "A file for node_exporter's textfile collector, written after each merge.",
            '"/var/lib/prometheus/node-exporter/jobspool.prom"',
        ),
    ] = None


class Prune(Section, frozen=True):
    """Retention. Without it nothing is ever removed. With it, `collect` and `serve` prune once a day."""

    keep: Annotated[
        dict[str, Age],
        about(
            "How long to keep each record type, and `rejected`. `default` is for all that are not named.",
            '{ sample = "180d", metrics = "90d", rejected = "30d" }',
        ),
    ] = {}
    max_size: Annotated[
        Room | None,
        about("The archive and rejected/ together. The oldest go first; rejected/ gets a quarter at most.", '"2T"'),
    ] = None


class Limits(Section, frozen=True):
    """Bounds on input."""

    record_size: Annotated[Bytes, about("A larger record is refused.")] = Bytes(64 << 20)
    # No type is deeper than 12, so under any limit from there up the exact decoder needs no depth check.
    nesting: Annotated[int, Meta(ge=12, le=256), about("A record nested deeper is refused.")] = 64
    host_names: Annotated[
        int, Meta(ge=1), about("A host list of more names is refused. For one in a record, 65,536 is the most.")
    ] = 1_000_000
    pass_size: Annotated[
        Bytes, about("What one producer or followed file may put into one pass. The rest waits for the next.")
    ] = Bytes(1 << 30)


class Config(Section, frozen=True):
    """jobspool reads the file given by --config, else $JOBSPOOL_CONFIG, else /etc/jobspool/jobspool.toml. No key is
    needed. Durations are like "30s", "10m", "2h" or "7d", and sizes like "64M" or "2G" (powers of 1024). A relative
    path starts at the file's directory."""

    root: Annotated[
        str | None,
        about(
            "Holds outbox/, spool/, archive/, rejected/ and state/. Without it: $XDG_STATE_HOME/jobspool.",
            '"/var/lib/jobspool"',
        ),
    ] = None
    cluster: Annotated[
        str | None,
        about(
            "The name in every record, which must never change. Without it: Slurm's ClusterName, or the host's name "
            "where there is no Slurm.",
            '"fox.example"',
        ),
    ] = None
    node: Annotated[str | None, about("This machine's name in its records. Without it: the host's name.", '"c1-4"')] = (
        None
    )
    timezone: Annotated[
        str,
        about(
            "The time zone in which commands show times, and read times that have no zone. "
            'A name such as "Europe/Oslo", an offset such as "-08:00", or "local". JSON and CSV are always in UTC.'
        ),
    ] = "UTC"
    aliases: Annotated[
        dict[str, str],
        about(
            "Other names of a cluster. A reader that is asked for one finds the records of all.", 'fox = "fox.example"'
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
            "`sample` and `sysinfo` run unless they get enabled = false. Any other sampler runs if it has a table. "
            "Each takes interval, offset, timeout and on_hook, and then its own keys.",
            "meminfo = {}",
            'netdev = { interval = "10s", exclude = "lo" }',
        ),
    ] = {}
    processes: Processes = field(default_factory=Processes)
    hardware: Hardware = field(default_factory=Hardware)
    health: Health = field(default_factory=Health)
    prune: Prune = field(default_factory=Prune)
    targets: Annotated[
        dict[Label, Target],
        about("Destinations for exports, by name. See docs/export.md.", 'centre = { to = "/shared/out" }'),
    ] = {}
    inboxes: Annotated[
        dict[Label, Inbox], about("Where other sites' exports arrive, by name.", 'partners = { path = "/srv/inbox" }')
    ] = {}
    publishers: Annotated[
        dict[Label, Publisher],
        about(
            "STOMP brokers and search servers that get records as they come, by name. See docs/publish.md.",
            'monit = { brokers = ["mq.example:61614"], destination = "/topic/workqueue", cert_file = "client.pem" }',
            'search = { url = "https://search.example:9200", user = "jobspool", password_file = "search.password" }',
        ),
    ] = {}
    limits: Limits = field(default_factory=Limits)

    def full_cluster_name(self, cluster: str) -> str:
        """Return the name that an alias stands for. Any other name is returned as it is."""
        return self.aliases.get(cluster, cluster)

    def cluster_spellings(self, cluster: str) -> frozenset[str]:
        """Return every name of a cluster: its full name and its aliases."""
        full_name = self.full_cluster_name(cluster)
        return frozenset({cluster, full_name, *(alias for alias, name in self.aliases.items() if name == full_name)})
