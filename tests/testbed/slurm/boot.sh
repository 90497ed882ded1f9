#!/bin/bash
# Runs inside the namespace: writes the configuration, starts the daemons, waits until the nodes are idle.
set -eu; cd "$D"; t0=$(date +%s%3N); t(){ echo "$1 +$(( $(date +%s%3N)-t0 ))ms"; }
w(){ for _ in $(seq 200); do eval "$1" >/dev/null 2>&1 && return; sleep .1; done; echo "timeout: $1"; tail -n 8 log/*; exit 1; }
mkdir -p log state spool hooks work munge; chmod 1777 log work; chown slurm state
# A test replaces these to install a hook.
for h in prolog epilog prologctld epilogctld; do printf '#!/bin/sh\n' >hooks/$h; chmod 755 hooks/$h; done
V=$(slurmd -V | sed 's/.* //'); M=$D/munge/sock
gres_types=gpu; gres=gpu:a100:2; topology=
[ "$SHARDS" = 0 ] || { gres_types=gpu,shard; gres=$gres,shard:$((2 * SHARDS)); }
[ "$THREADS" = 1 ] || topology="Sockets=1 CoresPerSocket=$((16 / THREADS)) ThreadsPerCore=$THREADS"
cat >slurm.conf <<X
ClusterName=lab
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort=16817
SrunPortRange=16840-16899
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=slurm
AuthInfo=socket=$M
StateSaveLocation=$D/state
SlurmdSpoolDir=$D/spool/%n
SlurmctldPidFile=$D/log/slurmctld.pid
SlurmdPidFile=$D/log/slurmd-%n.pid
SlurmctldLogFile=$D/log/slurmctld.log
SlurmdLogFile=$D/log/slurmd-%n.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/linux
JobAcctGatherFrequency=1
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
DefMemPerCPU=100
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1,bf_interval=2,sched_min_interval=100000
ReturnToService=1
KillWait=2
GresTypes=$gres_types
Prolog=$D/hooks/prolog
Epilog=$D/hooks/epilog
PrologSlurmctld=$D/hooks/prologctld
EpilogSlurmctld=$D/hooks/epilogctld
NodeName=DEFAULT CPUs=16 RealMemory=16000 $topology
NodeName=c1 NodeHostname=localhost Port=16821
NodeName=c2 NodeHostname=localhost Port=16822
NodeName=c3 NodeHostname=localhost Port=16823
NodeName=g1 NodeHostname=localhost Port=16824 Gres=$gres
PartitionName=normal Nodes=c[1-3] Default=YES MaxTime=INFINITE
PartitionName=gpu Nodes=c3,g1 MaxTime=1-00:00:00
X
[ "$ACCT" = none ] || cat >>slurm.conf <<X
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=127.0.0.1
AccountingStoragePort=16819
AccountingStoragePass=$M
AccountingStorageTRES=$TRES
X
[ ! -e extra.conf ] || cat extra.conf >>slurm.conf
mknod gpu0 c 1 3; mknod gpu1 c 1 5
echo "NodeName=g1 Name=gpu Type=a100 File=$D/gpu[0-1]" >gres.conf
[ "$SHARDS" = 0 ] || echo "NodeName=g1 Name=shard Count=$((2 * SHARDS))" >>gres.conf
# 22.05's slurmd always loads a cgroup plugin and has no "disabled"; v1's init() does nothing.
case $V in 22.*|23.*) echo CgroupPlugin=cgroup/v1;; *) echo CgroupPlugin=disabled;; esac >cgroup.conf
cat >slurmdbd.conf <<X
AuthType=auth/munge
AuthInfo=socket=$M
DbdHost=localhost
DbdAddr=127.0.0.1
DbdPort=16819
CommunicationParameters=NoInAddrAny
SlurmUser=slurm
PidFile=$D/log/slurmdbd.pid
LogFile=$D/log/slurmdbd.log
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
StoragePort=16806
StorageUser=slurm
X
chown slurm slurmdbd.conf; chmod 600 slurmdbd.conf
(umask 077; head -c 128 /dev/urandom >munge/key)
munged --socket=$M --key-file=$D/munge/key --pid-file=$D/munge/pid --log-file=$D/munge/log --seed-file=$D/munge/seed; t munged
if [ "$ACCT" != none ]; then
  mkdir db dbtmp   # own tmpdir: servers in different pid namespaces share pids, hence temp file names
  mariadbd --no-defaults --user=root --datadir=$D/db --socket=$D/db.sock --pid-file=$D/log/db.pid --bind-address=127.0.0.1 --port=16806 \
    --tmpdir=$D/dbtmp --loose-innodb-snapshot-isolation=OFF --skip-grant-tables --character-set-server=utf8mb4 --innodb-flush-log-at-trx-commit=0 --innodb-log-file-size=16M >log/db.log 2>&1 </dev/null &
  w "mariadb --no-defaults -S $D/db.sock -e 'select 1'"; t mariadb
  mariadb --no-defaults -S $D/db.sock -e 'create database slurm_acct_db'  # slurmdbd dies with MariaDB 11.8.9's client library if it has to create it
  # slurmdbd finds an association's parent with a stored procedure. Without this table, sacctmgr omits most accounts.
  { echo 'create database mysql; use mysql;'; grep -hs '^CREATE TABLE IF NOT EXISTS proc ' /usr/share/m*/m*_system_tables.sql; } |
    mariadb --no-defaults -S $D/db.sock
  slurmdbd; w "ss -ltn | grep -q :16819"; sacctmgr -i add cluster lab >/dev/null; t slurmdbd
fi
slurmctld; w "ss -ltn | grep -q :16817"; t slurmctld
for n in c1 c2 c3 g1; do mkdir -p spool/$n; slurmd -N $n; done
w '[ "$(sinfo -hN -o "%N %T" | sort -u | grep -c " idle$")" = 4 ]'; t "slurm $V: 4 nodes idle"
