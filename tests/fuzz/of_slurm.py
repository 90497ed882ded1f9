"""Fuzz targets for the output of Slurm's commands, host lists and slurm.conf."""

from contextlib import suppress

from collector.export.resources import standard_gres, standard_tres, standard_usage
from collector.jobs.output_path import expand_output_path
from collector.jobs.resources import parse_resources
from collector.polling.nodes import node_groups
from slurm import accounts, controller, hostlist, membership, queue, site, values
from slurm.array_tasks import ArrayTasks
from slurm.commands import Commands
from slurm.details import ALL_DETAILS, MAX_TEXT_LENGTH, merge_dependencies, parse_dependency
from slurm.errors import SlurmError
from slurm.fit import why_job_does_not_fit
from slurm.gres import mig_share, parse_gres
from slurm.rows import SACCT_COLUMNS, SQUEUE_COLUMNS, sacct_detail_columns, squeue_detail_columns
from spool.records.event import Event
from spool.records.lifecycle import Lifecycle
from spool.records.nodes import Nodes
from spool.records.times import moment
from spool.text import decode_text
from tests.fuzz.oracles import assert_archivable, saved, target
from tests.support import T0

_TRES = "cpu=4,mem=2000M,node=2,gres/gpu:a100=2,fs/disk=1024"
_ROW = {"JobID": "6_1", "JobIDRaw": "7", "JobArrayID": "6_[1-9:2%5]", "State": "CANCELLED by 5", "Name": "\na"}
_ROW |= dict.fromkeys(("Submit", "SubmitTime", "Start", "StartTime", "End", "EndTime"), str(T0))
_ROW |= dict.fromkeys(("ReqTRES", "tres-alloc", "TRESUsageInAve"), _TRES)
_ROW |= dict.fromkeys(("ReqCPUS", "NumCPUs", "UID", "TimelimitRaw", "NumNodes", "PriorityLong", "MaxNodes"), "2")
_ROW |= {"ExitCode": "7:0", "exit_code": "256", "ReqMem": "1.5Gn", "NodeList": "c[1-2]", "MaxRSS": "12.5K"}
_ROW |= {"UserCPU": "1-02:03:04.5", "TimeLimit": "10:00", "Eligible": "2025-06-15T15:00:00", "Partition": "a"}


def _printed(columns, **own):
    return "".join(f"{(_ROW | own).get(column, '')}|" for column in columns) + "\n"


@target("1.5Gn", "2-4", "1-02:03:04.5", "2025-06-15T15:00:00", "7:9", "256", _TRES)
def slurm_value(data):
    parsers = (values.count, values.size_kb, values.seconds, values.limit_minutes, values.timestamp, values.gpu_count)
    for parse in (*parsers, lambda text: values.requested_memory_kb(text, 4, 2)):
        with suppress(ValueError):
            assert -1 <= (parse(decode_text(data)) or 0) < 2**63
    with suppress(ValueError):
        assert all(0 <= (number or 0) < 2**63 for number in values.exit_status(decode_text(data)))


@target(
    _printed([*SACCT_COLUMNS, *sacct_detail_columns(ALL_DETAILS)], ConsumedEnergyRaw="7", SubmitLine="sbatch a"),
    _printed([*SQUEUE_COLUMNS, *squeue_detail_columns(ALL_DETAILS)], JobID="7", State="FAILED", Dependency="after:1"),
    f"c1|a|idle+drain|fan|Unk(5)|{T0}|16|2|8000|gpu:2(S:0)|\n",
)
def slurm_rows(data):
    slurm = Commands(lambda _: data, lambda: "|", ALL_DETAILS)
    with suppress(SlurmError):
        assert_archivable(Nodes(moment(T0), "lab", node_groups(slurm.nodes().rows)))
    for ask in (slurm.queue, lambda: slurm.accounted(0, 1)):
        with suppress(SlurmError):
            for job in ask().rows:
                assert_archivable(Event(moment(T0), "lab", "slurm", job=job))


@target("c[1-3,5]-[2-4].fox,g[08-10],login", "a1b[1-2]0")
def host_list(data):
    text = decode_text(data)
    try:
        names = hostlist.expand(text, 200)
    except ValueError:
        return
    assert len(names) <= hostlist.size(text) <= 200
    assert set(hostlist.expand(",".join(hostlist.fold(names)), 200)) == set(names)


@target(
    "0::/system.slice/c1_slurmstepd.scope/job_7/step_0\n",
    "3:cpu:/slurm_c1/uid_5/job_7\n0::/a/slurmstepd.scope/s8PHMAP3Y49K00",
    "slurmstepd: [7.batch]\0SLURM_JOB_ID=7\0SLURM_JOB_ID_HET_GROUP_1=8\0",
)
def job_membership(data):
    text = decode_text(data)
    claimed = [membership.job_of_cgroup(text), membership.job_of_title(data), *membership.jobs_of_environment(data)]
    assert all(str(job) in text for job in claimed if job)
    assert membership.job_of_cgroup("0::/user.slice/" + text.replace("\n", "")) is None


@target('# A site\nClusterName = "Fox" # its name\nInclude other*.conf\nNodeName=c[1-2] CPUs=4\n')
def slurm_config(data):
    saved("slurm/other.conf", b"MinJobAge=300\n")
    with suppress(OSError):  # with no slash, it can include nothing outside its directory
        name = site.cluster_name(saved("slurm/slurm.conf", data.replace(b"/", b"")))
        assert name is None or name.split() == [name.lower()]


_WAITING = {"JobID": "7", "State": "PENDING", "MinMemory": "1G", "Feature": "[(a|!b)*1&c],a", "ReqNodes": "c[1-2]"}
_WAITING |= {"tres-per-node": "gres/gpu:a100=1", "tres-per-job": "gres:gpu:2", "Account": "bio"}
_COMMAND_OUTPUTS = (
    _printed(queue._JOB_COLUMNS + queue._REQUEST_COLUMNS, **_WAITING).replace("a|!", "a^!"),
    "c1|a|idle|4+|8000|gpu:a100:2(S:0)|a,c|\nc2|a|mixed|4|8000|gpu:a100:2|a,c|\n",
    "PartitionName=a State=UP MaxNodes=4 AllowAccounts=all DenyQos=low\n",
    "7 c3\n",
    "root|\nbio|all\nall|root\n",
)


@target("\f".join(_COMMAND_OUTPUTS))
def slurm_queue(data):
    """The input is the output of five commands, separated by form feeds. `^` stands for the `|` of a constraint."""
    jobs, nodes, partitions, excluded, parents, *_ = *data.split(b"\f"), *[b""] * 4

    def run(command):
        if "-O" in command:
            mark = command[-1].rpartition(":")[2].encode()
            return (jobs if command[0] == "squeue" else nodes).replace(b"|", mark).replace(b"^", b"|")
        if command[0] == "sacctmgr":
            return b"".join(b"%-256b %-256b \n" % line.partition(b"|")[::2] for line in parents.splitlines())
        if command[-1] == "config":
            return b"ClusterName = lab\nSLURM_VERSION = 24.11.5"
        return excluded if command[0] == "squeue" else partitions

    with suppress(SlurmError):
        known = queue.read_partitions(run)
        for job in queue.read_jobs(run, 0, len):
            assert 0 <= job.tasks < 2**63
            for partition in known.values():
                partition.why_closed_to(job.account, job.qos)
                assert why_job_does_not_fit(partition, job.request) or job.request.min_nodes <= partition.node_count


@target("1-100:2,200,300-302%5", "7")
def array_tasks(data):
    tasks = ArrayTasks.parse(decode_text(data))
    assert ArrayTasks.parse(str(tasks)).ranges == tasks.ranges
    if len(tasks) < 5000:
        indexes = list(tasks)
        assert indexes == sorted(set(indexes)) == list(ArrayTasks.of(indexes))
        assert all(index in tasks for index in indexes)


@target(
    "billing=9,cpu=4,mem=2000M,node=2,gres/gpu=2,gres/gpu:a100_3g.40gb=2",
    "gpu:a100_1g.10gb+me:2(S:0,1),shard:no_consume:8K",
    "cpu=07:50:00,gres/gpuutil=85,gres/shard:a100=4",
)
def resource_lists(data):
    """Each reader of TRES and GRES lists. What a pseudonymised export has reduced cannot be reduced further."""
    text = decode_text(data)
    resources = parse_resources(text)
    assert all(0 <= (count or 0) < 2**63 for count in (resources.cpus, resources.memory_kb, resources.gpus))
    with suppress(ValueError):
        assert all(gres.amount > 0 and 0 < (mig_share(gres.type) or 1) <= 1 for gres in parse_gres(text))
    for reduce in (standard_tres, standard_usage, standard_gres):
        assert reduce(reduce(text)) == reduce(text)


@target("afterok:5(unfulfilled),afterany:6_*(failed)\fsingleton?after:7+10", "out-%4j-%A_%a.%x.%%.%N\fa/b")
def job_texts(data):
    """The two parts are dependencies, and also an output path and a job's name."""
    first, _, second = decode_text(data).partition("\f")
    assert len(merge_dependencies(parse_dependency(first), parse_dependency(second)) or "") <= MAX_TEXT_LENGTH
    job = Lifecycle(moment(T0), "lab", job_id="7", name=second[:1024], output_path=first[:MAX_TEXT_LENGTH])
    assert "%" in first or expand_output_path(job) == job.output_path


@target("root\f\fbio|a\nb\fann,bob", "bio\froot")
def sacctmgr_accounts(data):
    """The input's fields, separated by form feeds, are padded as sacctmgr does. Then the input is tried as it is."""
    fields = data.split(b"\f")[:20]
    rows = list(zip(fields[::2], fields[1::2], strict=False))

    def padded(command):
        width = int(command[-1].rpartition("%-")[2])
        return b"".join(account[:255].ljust(257) + other[:width].ljust(width) + b" \n" for account, other in rows)

    names = {decode_text(account[:255].rstrip(b" ")) for account, _ in rows}
    with suppress(SlurmError):
        assert accounts.coordinators(padded).keys() == names
    with suppress(SlurmError):
        assert accounts.parents(padded, "lab").keys() <= names
    with suppress(SlurmError):
        assert len(accounts.clusters(lambda _: data)) * 258 == len(data)


@target("Prolog[0]   = /a\nSlurmDBD configuration:\nMaxQueryTimeRange = 7-00:00:00\nPrivateData = jobs\n")
def slurm_running_config(data):
    assert all("\n" not in value for value in controller.running_config(lambda _: data).values())
    assert -1 <= (controller.max_query_seconds(lambda _: data) or 0) < 2**63
