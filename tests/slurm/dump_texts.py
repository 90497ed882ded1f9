"""Made-up dumps in each format, from rows that are dictionaries."""

from datetime import UTC, datetime

from tests.support import T0

COLUMNS = [
    *("JobID", "JobIDRaw", "Cluster", "Partition", "QOS", "Account", "Group", "GID", "User", "UID", "Submit"),
    *("Eligible", "Start", "End", "Elapsed", "ExitCode", "State", "NNodes", "NCPUS", "ReqCPUS", "ReqMem", "ReqTRES"),
    *("AllocTRES", "Timelimit", "NodeList", "JobName"),
]
_JOBCOMP = (
    "JobId={JobIDRaw} UserId={User}({UID}) GroupId={Group}({GID}) Name={JobName} JobState={State} "
    "Partition={Partition} TimeLimit=120 StartTime={Start} EndTime={End} NodeList={NodeList} NodeCnt={NNodes} "
    "ProcCnt={NCPUS} WorkDir=/home/a b "
)
_NEWER_JOBCOMP_KEYS = (
    "ReservationName= Tres={ReqTRES} Account={Account} QOS={QOS} WcKey= Cluster={Cluster} SubmitTime={Submit} "
    "EligibleTime={Eligible} DerivedExitCode=0:0 ExitCode={ExitCode} "
)


def row(job_id=7, submit=T0, wait=60, elapsed=3600, zone=UTC, **changes):
    """A job with 4 CPUs on two nodes."""

    def local(seconds):
        return datetime.fromtimestamp(seconds, zone).strftime("%Y-%m-%dT%H:%M:%S")

    times = [local(submit), local(submit), local(submit + wait), local(submit + wait + elapsed)]
    duration = f"{elapsed // 3600:02}:{elapsed // 60 % 60:02}:{elapsed % 60:02}"
    owner = ["lab", "normal", "high", "phys", "bio", 200, "ann", 1001]
    sizes = [2, 4, 4, "8G", "cpu=4,mem=8G,node=2", "billing=4,cpu=4,mem=8G,node=2"]
    values = [job_id, job_id, *owner, *times, duration, "0:0", "COMPLETED", *sizes, "02:00:00", "c[1,3]", "run"]
    return dict(zip(COLUMNS, map(str, values), strict=True)) | changes


def table(*rows, columns=COLUMNS, delimiter="|", end="", header=True):
    lines = [[values[column] for column in columns] for values in rows]
    if header:
        lines.insert(0, columns)
    return "".join(delimiter.join(line) + end + "\n" for line in lines)


def xdmod(*rows):
    return table(*rows, header=False)


def jobcomp(*rows, old=False):
    template = _JOBCOMP if old else _JOBCOMP + _NEWER_JOBCOMP_KEYS
    return "".join(template.format(**values) + "\n" for values in rows)
