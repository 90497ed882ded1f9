#!/usr/bin/python3
"""In the guest: run each script that arrives on the virtio port, and answer with its output and exit code."""

import json
import subprocess
import tempfile
import time
from pathlib import Path


def answer(request):
    # A file and not a pipe, so that a child left in the background holds nothing up.
    with tempfile.TemporaryFile() as output:
        command = ["bash", "-ec", request["script"]]
        code = subprocess.call(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
        output.seek(0)
        return {"id": request["id"], "code": code, "output": output.read().decode(errors="replace")}


with next(Path("/dev").glob("vport*p1")).open("r+b", buffering=0) as port:
    pending = b""
    while True:
        if not (chunk := port.read(1 << 16)):  # the host is not connected
            time.sleep(0.1)
        *lines, pending = (pending + chunk).split(b"\n")
        for line in lines:
            reply = json.dumps(answer(json.loads(line))).encode() + b"\n"
            while reply:
                reply = reply[port.write(reply) :]
