#!/bin/bash
# in.sh DIR [--beside] [NAME=VALUE...] COMMAND...: run a command inside the cluster, with a clean environment.
# With --beside it keeps the host's files, where the cluster has a root of its own. DIR/path adds to the PATH.
D=$1; shift; root=(-r); path=$(cat "$D/path" 2>/dev/null)
[ "$1" = --beside ] && { shift; root=(); path=$D/bin:$path; }
exec nsenter -t "$(cat "$D/init.pid")" -n -m -p -u "${root[@]}" env -i -C "$D" \
  PATH="$path/usr/sbin:/usr/bin:/sbin:/bin" HOME=/root D="$D" SLURM_CONF="$D/slurm.conf" "$@"
