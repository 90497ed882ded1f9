#!/bin/bash
# down.sh DIR: end the namespace's init by its id. The kernel then ends every daemon and job inside.
D=$1; P=$(cat "$D/init.pid") || exit 0
grep -qaF "$D/ready" "/proc/$P/cmdline" 2>/dev/null && { kill -KILL "$P"; while [ -e "/proc/$P" ]; do sleep .1; done; }
rm -f "$D/init.pid"
