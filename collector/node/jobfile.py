"""The files in which other schedulers tell LDMS of a node's one job."""

import os
import re
from contextlib import suppress
from pathlib import Path

from collector.node.attribution import NodeJob
from spool.producers import open_regular
from spool.text import UTF8_BOM, decode_text

_EXITED = 2


def _c_integer(text: str) -> int | None:
    """As strtoull reads it in base 0: `010` is 8, and what follows the digits is ignored."""
    match = re.match(r"\s*(?:0[xX]([0-9a-fA-F]{1,15})|0([0-7]{0,20})|([0-9]{1,18}))", text)
    if match is None:
        return None
    return int(match[1], 16) if match[1] else int(match[3]) if match[3] else int(match[2] or "0", 8)


def parse_job_file(text: str) -> NodeJob:
    """Job 0 is none. The format is told by the content."""
    lines = (re.match(r"\s*(\w+)\s*=(.*)", line) for line in re.split("[\r\n]", text))
    pairs = {line[1]: line[2] for line in lines if line}
    if "JOB_ID" in pairs:  # rewritten in place, so the id counts only with the status that follows it
        over = _c_integer(pairs.get("JOB_STATUS", "")) in (None, _EXITED)
        job, uid = "0" if over else pairs["JOB_ID"], pairs.get("JOB_USER_ID", "")
    elif pairs:
        job, uid = pairs.get("JOBID", ""), pairs.get("UID", "")
    else:
        job, uid, *_ = *text.split(), "", ""
    number = _c_integer(job) or 0
    return NodeJob(number, _c_integer(uid) if number else None, whole_node=True)


def read_job_file(path: Path) -> NodeJob:
    data = b""
    with suppress(OSError), open_regular(os.path.realpath(path)) as file:
        data = file.read(1 << 16)
    return parse_job_file(decode_text(data.removeprefix(UTF8_BOM)))
