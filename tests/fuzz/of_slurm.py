"""Fuzz targets for the output of Slurm's commands, host lists and slurm.conf."""

from contextlib import suppress

from collector.polling.nodes import node_groups
from slurm import hostlist, membership, queue, site, values
from slurm.commands import Commands
from slurm.details import ALL_DETAILS
from slurm.errors import SlurmError
from slurm.fit import why_job_does_not_fit
from slurm.rows import SACCT_COLUMNS, SQUEUE_COLUMNS, sacct_detail_columns, squeue_detail_columns
from spool.records.event import Event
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
    jobs, nodes, partitions, excluded, accounts, *_ = *data.split(b"\f"), *[b""] * 4

    def run(command):
        if "-O" in command:
            mark = command[-1].rpartition(":")[2].encode()
            return (jobs if command[0] == "squeue" else nodes).replace(b"|", mark).replace(b"^", b"|")
        if command[0] == "sacctmgr":
            return b"".join(b"%-256b %-256b \n" % line.partition(b"|")[::2] for line in accounts.splitlines())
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
