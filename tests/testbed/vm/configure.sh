#!/bin/bash
# Run inside the guest's root: one machine, n1, that is head node, compute node, NFS server and NFS client.
set -euo pipefail
echo n1 >/etc/hostname
echo '127.0.0.1 localhost n1' >/etc/hosts
echo '/dev/vda / ext4 defaults 0 1' >/etc/fstab
id ann >/dev/null 2>&1 || useradd -m ann

if [ ! -e /etc/initramfs-tools/conf.d/small ]; then
  echo MODULES=list >/etc/initramfs-tools/conf.d/small
  printf '%s\n' virtio_pci virtio_blk ext4 crc32c >>/etc/initramfs-tools/modules
  update-initramfs -u
fi

mkdir -p /srv/shared /shared
echo '/srv/shared 127.0.0.0/8(rw,root_squash,no_subtree_check,fsid=7)' >/etc/exports
printf '%s\n' '[nfsd]' grace-time=10 lease-time=10 >/etc/nfs.conf
echo 'options lockd nlm_grace_period=10' >/etc/modprobe.d/lockd.conf

cat >/etc/systemd/system/runner.service <<'X'
[Unit]
Before=slurmdbd.service slurmctld.service slurmd.service
[Service]
# Slurm resolves with AI_ADDRCONFIG, which does not count 127.0.0.1.
ExecStartPre=-/usr/sbin/ip address add 127.0.0.2/8 dev lo
ExecStart=/usr/local/sbin/runner.py
Environment=HOME=/root LANG=C.UTF-8
Restart=always
[Install]
WantedBy=multi-user.target
X

cat >/etc/slurm/slurm.conf <<'X'
ClusterName=lab
SlurmctldHost=n1(127.0.0.1)
SlurmUser=slurm
StateSaveLocation=/var/lib/slurm/slurmctld
SlurmdSpoolDir=/var/lib/slurm/slurmd
ProctrackType=proctrack/cgroup
TaskPlugin=task/cgroup
JobAcctGatherType=jobacct_gather/cgroup
JobAcctGatherFrequency=5
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=127.0.0.1
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
DefMemPerCPU=100
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0
MessageTimeout=60
ReturnToService=2
MpiDefault=none
MailProg=/bin/true
NodeName=n1 NodeAddr=127.0.0.1 CPUs=8 RealMemory=1500
PartitionName=normal Nodes=n1 Default=YES MaxTime=INFINITE
X
printf '%s\n' CgroupPlugin=cgroup/v2 ConstrainRAMSpace=yes SystemdTimeout=20000 >/etc/slurm/cgroup.conf
printf '%s\n' DbdHost=localhost SlurmUser=slurm StorageType=accounting_storage/mysql StorageHost=127.0.0.1 \
  StorageUser=slurm >/etc/slurm/slurmdbd.conf
chown slurm: /etc/slurm/slurmdbd.conf
chmod 600 /etc/slurm/slurmdbd.conf
echo 'create database if not exists slurm_acct_db;' >/etc/mysql/slurm.sql
printf '%s\n' '[mariadbd]' skip-grant-tables init-file=/etc/mysql/slurm.sql innodb-snapshot-isolation=OFF \
  >/etc/mysql/mariadb.conf.d/99-slurm.cnf
echo '#!/bin/sh' >/etc/mysql/debian-start # its checks take a minute under emulation

systemctl enable runner munge mariadb slurmdbd slurmctld slurmd nfs-server
systemctl mask apt-daily.timer apt-daily-upgrade.timer dpkg-db-backup.timer e2scrub_all.timer e2scrub_reap.service \
  fstrim.timer getty.target ldconfig.service nfs-blkmap.service systemd-hwdb-update.service
printf '%s\n' '[Manager]' DefaultDeviceTimeoutSec=10min >/etc/systemd/system.conf
