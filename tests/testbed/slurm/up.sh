#!/bin/bash
# up.sh DIR [ROOTFS]: a throw-away Slurm in private network, mount, process and host name namespaces. Needs root.
# DIR holds its state, and must be short and open to every user. ACCT=none leaves accounting out.
# THREADS is the threads of a core, SHARDS the shards of each of g1's two GPUs, and TRES is AccountingStorageTRES.
set -eu
D=$1; R=${2:-/}; here=$(dirname "$(readlink -f "$0")")
cp "$here/boot.sh" "$D/"
setsid unshare --net --mount --pid --uts --fork --kill-child bash -ec "
  ip link set lo up
  ip addr add 127.0.0.2/8 dev lo   # Slurm resolves with AI_ADDRCONFIG, which does not count 127.0.0.1
  hostname localhost
  if [ $R != / ]; then
    mount --bind $R $R; mkdir -p $R$D; mount --bind $D $R$D
    mount --rbind /dev $R/dev; mount -t sysfs -o ro sysfs $R/sys; mount -t proc proc /proc
  fi
  mount -t proc proc $R/proc
  mount -t tmpfs -o ro none $R/sys/fs/cgroup   # hidden in this namespace only: no cgroup can be touched
  # It ends by itself after an hour, should its tests be killed.
  exec chroot $R bash -c 'touch $D/ready; sleep 3600 & wait \$!'" >"$D/ns.log" 2>&1 </dev/null &
U=$!
for _ in $(seq 200); do [ -e "$D/ready" ] && break; sleep .05; done
[ -e "$D/ready" ] || { cat "$D/ns.log"; exit 1; }
ps -o pid= --ppid $U | tr -d ' ' >"$D/init.pid"
"$here/in.sh" "$D" ACCT="${ACCT:-dbd}" THREADS="${THREADS:-1}" SHARDS="${SHARDS:-0}" \
  TRES="${TRES:-gres/gpu,gres/gpu:a100}" bash "$D/boot.sh"
