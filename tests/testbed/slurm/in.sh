#!/bin/bash
# in.sh DIR [NAME=VALUE...] COMMAND...: run a command inside the cluster, with a clean environment.
D=$1; shift
exec nsenter -t "$(cat "$D/init.pid")" -n -m -p -u -r env -i -C "$D" \
  PATH=/usr/sbin:/usr/bin:/sbin:/bin HOME=/root D="$D" SLURM_CONF="$D/slurm.conf" "$@"
