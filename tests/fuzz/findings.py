"""Inputs that once made a target fail, cut down to what matters. By target, then by what they do."""

from tests.collector.jobs import generated_records as made
from tests.slurm.dump_texts import COLUMNS, row, table
from tests.support import T0, envelope, iso, line_of, sample

_LONG = 60_000
_SUBMIT = "000 (001.000.000) 2025-06-15 15:00:00 Job submitted\n"
_END = "005 (001.000.000) 2025-06-15 15:00:09 Job terminated.\n"
_HELD = "012 (001.000.000) 2025-06-15 15:00:09 Job was held.\n"
_USAGE = f"\t\tUsr 0 {'9' * 30}:00:00, Sys 0 00:00:00  -  Total Remote Usage\n"
_METRICS = line_of(envelope("metrics", jobs=[7])["data"])
_MAP = 'applies = { kind = "hwerr" }\nregister = "Info1"\n'
_FAR = {"job_id": 7, "job_state": "COMPLETED", "submit_time": "9999-12-31T23:59:59-23:59", "end_time": iso(T0)}
_BUSY = made.sample("c1", 60, {7: [made.process(pid, 5, cpu_util=1e308) for pid in (8, 9)]})
_JUMP = [made.sample("c1", seconds, {7: [made.process(9, 60)]}) for seconds in (60, 250_000_000_000)]
_TEXT_AT_BOTH_ENDS = "JobName,NodeList,JobID,Submit,Start,End,Comment\n"

_FINDINGS = {
    "record": {
        "a key twice, the first mistyped": '{"meta":{"version":[]},"meta":{}}',
        "data twice, of two types": sample().replace(b'"data":', b'"data":' + _METRICS + b',"data":'),
    },
    "intake": {"a line of countless values": '{"meta":1}' + "{}" * 400_000},
    "file_name": {
        "hours in the wrong order": f"2025061516_2025061515--{'0' * 32}.jsonl",
        "an hour that is none": f"0025063540--{'0' * 32}.jsonl",
    },
    "manifests": {
        "deep nesting": '{"a":' + "[" * _LONG,
        "month 13": '{"format":1,"commit":1,"hour":"2025/13/01/00"}',
    },
    "state_json": {
        "deep nesting": '{"a":' + "[" * _LONG,
        "a long name": '{"ends":{"%s":[1,""]}}' % ("a" * 5000),
        "a name with NUL": '{"ends":{"\\u0000":[1,""]}}',
        "a long number": '{"ends":{"lab":[%s,""]}}' % ("9" * 4200),
    },
    "digest_day": {"deep nesting": b"\x81\xa1a" * _LONG},
    "kmsg_position": {"deep nesting": b"\x81\xa1a" * _LONG},
    "jobstate": {"blank lines": "x" + "\n" * _LONG, "blanks": " " * _LONG},
    "condor_classic": {
        "blank lines in a submit": _SUBMIT + "\n" * _LONG + "x\n...\n",
        "blank lines in an end": _END + "\n" * _LONG + "x\n...\n",
        "blank lines in a hold": _HELD + "\n" * _LONG + "x\n...\n",
        "more hours than 64 bits hold": f"{_SUBMIT}...\n{_END}{_USAGE}...\n",
    },
    "condor_xml": {"declarations that never end": "<?xml\n" * 10_000 + " " * 10 * _LONG},
    "log_time": {"a zone of many directories": "a/" * 2000 + "a 12:00"},
    "config": {
        "deep nesting": "a = " + "[" * 2000,
        "NUL in a path": r'root = "\u0000"',
        "half a byte": "[limits]\nrecord_size = 0.5",
    },
    "quantity": {"infinite once it has its unit": "9" * 305 + "T"},
    "queue_elements": {"a priority beyond 64 bits": f'[{{"Status":"Done","Jobs":1,"Priority":{2**64}}}]'},
    "job_file": {"blank lines": "\n" * _LONG},
    "proc_files": {
        "all empty": "",
        "a vast start time": "\f" * 8 + "9 (a) S" + " 1" * 18 + " " + "9" * 400 + "\f\f",
        "a vast boot time": f"btime {2**63 - 1}\fMemTotal: 1\f0 0 0 1/1",
        "a CPU of a vast number": "cpu999999999 1 1 1 1 1 1 1\fMemTotal: 1\f0 0 0 1/1",
    },
    "kernel_log": {"blank lines": "\n" * _LONG, "lines of dots": ("." * 4000 + " EDAC \n") * 200},
    "register_map": {"a value beyond 64 bits": f"{_MAP}[[cases]]\nset.a = {2**64}"},
    "place_names": {"a name that no node can have": "c0-0c0s1n1 n" + "0" * 300},
    "mlxlink_report": {"a command over and over": "Operational Info\n" + "mlxlink " * _LONG},
    "slurm_value": {"a time before 1970": "1012-06-10T00:00", "a negative status": "-1", "a vast limit": "9" * 30},
    "slurm_rows": {"a negative id": "-7|7|1|RUNNING|" + "|" * 21 + "\n"},
    "host_list": {
        "three ends hide a vast range": "c[0-99999999-4]",
        "a long number after a range": "c[1-2]4294967296",
        "a digit before a range": "c1[8-12]",
        "brackets": "[" * _LONG,
    },
    "slurm_config": {
        "it includes itself": "Include *.conf\n" * 9,
        "a long word": "a" * _LONG,
        "a long pattern": "Include " + "[" * _LONG,
        "truncated UTF-16": b"\xfe\xff\x08",
        "UTF-16 without a BOM": "ClusterName=lab\n".encode("utf-16-le"),
    },
    "slurm_queue": {
        "more tasks than 64 bits hold": f"7|6_[1-{2**64}]|PENDING|" + "|" * 19 + "\n",
        "a digit that is no number": "7|7|PENDING|" + "|" * 19 + "\n\f\fPartitionName=a MaxNodes=\u00b2",
        "a long word": "\f\f" + "a" * _LONG,
        "a vast number of GPUs": f"\fc1|a|idle|4|8000|gpu:{'2' * 5000}|x|\n\fPartitionName=a",
    },
    "sacct_dump": {
        "a long word": "a" * _LONG,
        "many short rows": "JobID|Submit|Start|End|JobName\n" + "7|8\n" * (_LONG // 4),
        "many short rows that start with a name": "JobName,NodeList,JobID,Submit,Start,End\n" + "r,7,\n" * 3000,
        "many short rows with text at both ends": "JobName|JobID|Submit|Start|End|Comment\n" + "r|\n" * 5000,
        "many wide rows with text at both ends": _TEXT_AT_BOTH_ENDS + ("r," * 100 + "\n") * 300,
        "a long value among lists with commas": table(
            row(JobName="a\nb", State="RUNNING" + "1" * _LONG), row(), row(), columns=COLUMNS[::-1], delimiter=","
        ),
        "a resize before the submit time": "JobID|Submit|Start|End|State\n7|1750000009||1750000000|RESIZING\n",
    },
    "web_parameters": {
        "a long list": "user=" + "a," * _LONG,
        "brackets": "group=" + "[" * _LONG,
        "wildcards": "user=" + "b*," * _LONG,
    },
    "job_answers": {
        "a row of the year 10000": line_of(envelope("jobs", slurm_jobs=[_FAR])),
        "an attempt of the year 0": made.attempt(7, 0, 60, start_time="0001-01-01T00:00:00+23:59"),
        "loads that add up to infinity": _BUSY,
        "a clock that jumps to the year 9999": b"\n".join([made.attempt(7, 0, None), *_JUMP]),
    },
}


def of(target):
    return {name: data.encode() if isinstance(data, str) else data for name, data in _FINDINGS.get(target, {}).items()}
