#!/bin/bash
# Runs inside the pool's root, and records tests/data/condor/runs: jobs whose first run ends in different ways.
set -eu
cd /pool; mkdir -p log spool execute runs
printf '%s\n' 'MACHINE_RESOURCE_GPUs = CUDA0, CUDA1' 'STARTER_UPDATE_INTERVAL = 2' 'STARTER_INITIAL_UPDATE_INTERVAL = 1' \
  'EVENT_LOG_FORMAT_OPTIONS = JSON, ISO_DATE, UTC' >extra.conf
condor_master -f & master=$!
soon() { for _ in $(seq 400); do eval "$1" >/dev/null 2>&1 && return; sleep .3; done; echo "timeout: $1"; exit 1; }
soon 'condor_q && [ -n "$(condor_status -af Name)" ]'
cd runs
cat >job.py <<'J'
#!/usr/bin/python3
"""The first run holds 60 MiB, uses 3 CPU seconds and waits. The second uses 2 CPU seconds and exits."""
import os, sys, time
name = sys.argv[1]
is_first = not os.path.exists(name)
memory = b"x" * ((60 if is_first else 10) << 20)
while time.process_time() < (3.2 if is_first else 2.2):
    pass
if is_first:
    time.sleep(8)
    with open(name, "w") as file:
        file.write(str(os.getppid()))
    time.sleep(300)
J
chmod +x job.py
for name in vacated held starter-killed; do
  printf '%s\n' executable=job.py arguments=$name should_transfer_files=NO log=runs.log job_lease_duration=20 \
    request_cpus=2 request_memory=200 "request_gpus=$([ $name = vacated ] && echo 2 || echo 0)" queue | condor_submit
done
soon '[ -s vacated ] && [ -s held ] && [ -s starter-killed ]'
condor_suspend 1.0; sleep 3; condor_continue 1.0; sleep 2; condor_vacate_job 1.0
condor_hold 2.0; sleep 2; condor_release 2.0
kill -9 "$(cat starter-killed)"
soon '[ -z "$(condor_q -af ClusterId)" ]'
condor_history -af:h ClusterId NumJobStarts RemoteUserCpu CumulativeRemoteUserCpu MemoryUsage >history.txt
kill -QUIT $master; wait $master || true
