#!/bin/bash
# usage: unshare --mount --pid --fork enter_root.sh ROOT COMMAND...
# Not chroot, under which the kernel lets nobody make a user namespace.
set -euo pipefail
((BASHPID == 1)) || { echo "run this in new namespaces" >&2 && exit 1; }
root=$1
shift

mount --make-rprivate /
mount --rbind "$root" "$root"
cd "$root"
mount -t proc proc proc
mount -t sysfs -o ro sysfs sys
[[ -z ${WITH_CGROUPS:-} ]] || mount --rbind /sys/fs/cgroup sys/fs/cgroup
mount -t tmpfs -o mode=755 tmpfs run
mount -t tmpfs -o mode=755 tmpfs dev
cp -a /dev/{full,null,random,tty,urandom,zero,fd,stdin,stdout,stderr} dev
mkdir dev/pts
mkdir -m 1777 dev/shm
mount -t devpts -o newinstance,ptmxmode=666 devpts dev/pts
ln -s pts/ptmx dev/ptmx
pivot_root . mnt
hash -r
umount --lazy /mnt
cd /
exec env -i PATH=/usr/sbin:/usr/bin:/sbin:/bin DEBIAN_FRONTEND=noninteractive "$@"
