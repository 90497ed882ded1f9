"""Reading an LDMS job file, in which a scheduler other than Slurm names the only job on the node."""

import os
import re
from contextlib import suppress
from pathlib import Path

from collector.node.attribution import NodeJob
from spool.producers import open_regular
from spool.text import UTF8_BOM, decode_text

_STATUS_EXITED = 2
_MAX_FILE_BYTES = 1 << 16
_C_INTEGER = re.compile(r"\s*(?:0[xX](?P<hex>[0-9a-fA-F]{1,15})|0(?P<octal>[0-7]{0,20})|(?P<decimal>[0-9]{1,18}))")
_ASSIGNMENT = re.compile(r"\s*(?P<key>\w+)\s*=(?P<value>.*)")


def _parse_c_integer(text: str) -> int | None:
    """Parse a number as C's strtoull does with base 0: `010` is 8, and text after the digits is ignored."""
    match = _C_INTEGER.match(text)
    if match is None:
        return None
    if match["hex"]:
        return int(match["hex"], 16)
    if match["decimal"]:
        return int(match["decimal"])
    return int(match["octal"] or "0", 8)


def parse_job_file(text: str) -> NodeJob:
    """Parse any of the three formats, which is detected from the content. Job id 0 means that there is no job."""
    matches = map(_ASSIGNMENT.match, re.split("[\r\n]", text))
    values = {match["key"]: match["value"] for match in matches if match}
    if "JOB_ID" in values:
        # The SPANK plugin rewrites this file in place. So the id is valid only once the status after it is there.
        has_no_job = _parse_c_integer(values.get("JOB_STATUS", "")) in (None, _STATUS_EXITED)
        job_text = "0" if has_no_job else values["JOB_ID"]
        uid_text = values.get("JOB_USER_ID", "")
    elif values:
        job_text, uid_text = values.get("JOBID", ""), values.get("UID", "")
    else:
        words = iter(text.split())
        job_text, uid_text = next(words, ""), next(words, "")
    job_id = _parse_c_integer(job_text) or 0
    return NodeJob(job_id, uid=_parse_c_integer(uid_text) if job_id else None, whole_node=True)


def read_job_file(path: Path) -> NodeJob:
    """Return the file's job. A missing or unreadable file gives job 0."""
    data = b""
    with suppress(OSError), open_regular(os.path.realpath(path)) as file:
        data = file.read(_MAX_FILE_BYTES)
    return parse_job_file(decode_text(data.removeprefix(UTF8_BOM)))
