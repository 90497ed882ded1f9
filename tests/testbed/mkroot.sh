#!/bin/bash
# mkroot.sh SUITE DIR PACKAGE...: a minimal Debian of that suite in DIR, for servers that the host's release lacks.
# It takes about two minutes, and is kept for the next run. Needs root.
set -euo pipefail
suite=$1; root=$2; shift 2
[ -e "$root/.complete" ] && exit 0
rm -rf --one-file-system "$root"
# shellcheck disable=SC2016
mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian' | sort -u | head -n 1)
unshare -m debootstrap --variant=minbase "$suite" "$root" "$mirror" /usr/share/debootstrap/scripts/sid >/dev/null
printf '#!/bin/sh\nexit 101\n' >"$root/usr/sbin/policy-rc.d"; chmod +x "$root/usr/sbin/policy-rc.d"
echo force-unsafe-io >"$root/etc/dpkg/dpkg.cfg.d/unsafe"; cp /etc/hosts "$root/etc/hosts"
unshare -m sh -c "mount -t proc proc $root/proc; mount --rbind /dev $root/dev
  DEBIAN_FRONTEND=noninteractive chroot $root apt-get install -y -qq --no-install-recommends $*" >/dev/null
echo '127.0.0.1 localhost' >"$root/etc/hosts"; echo 'hosts: files' >"$root/etc/nsswitch.conf"; : >"$root/etc/resolv.conf"
touch "$root/.complete"
