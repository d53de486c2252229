#!/bin/sh
# SPDX-License-Identifier: GPL-2.0
#
# A small container runtime.
#
#   container start NAME N   start an idle container at the address 10.0.0.N
#   container stop NAME      kill it, and remove all that it had
#
# /containers/NAME/pid names its first process, whose namespaces others join.

set -e
name=$2
home=/containers/$name
cgroup=/sys/fs/cgroup/$name

case $1 in
start)
	mkdir "$home" "$home/upper" "$home/work" "$home/root" "$cgroup"
	echo 128M >"$cgroup/memory.max"
	echo 100 >"$cgroup/pids.max"
	mkfifo "$home/ready"
	unshare --mount --pid --net --uts --ipc --fork "$0" init "$name" &
	read -r pid <"$home/ready"
	echo "$pid" >"$home/pid"
	/bin/ip link add "$name" up master br0 type veth peer eth0 netns "$pid"
	nsenter -t "$pid" -n /bin/ip -batch - <<-END
		address add 10.0.0.$3/24 dev eth0
		link set lo up
		link set eth0 up
		route add default via 10.0.0.1
	END
	;;
init)
	# This is the container's first process. /proc is still the host's.
	read -r pid _ </proc/self/stat
	echo 0 >"$cgroup/cgroup.procs"
	echo 1 >/proc/sys/net/ipv6/conf/default/disable_ipv6
	hostname "$name"
	mount -t overlay overlay "$home/root" \
		-o "lowerdir=/containers/image,upperdir=$home/upper,workdir=$home/work"
	cd "$home/root"
	echo "$name" >etc/hostname
	mount -t proc proc proc
	mount --move . /
	echo "$pid" >"$home/ready"
	exec chroot . /bin/busybox sleep 1000000
	;;
stop)
	/bin/ip link delete "$name"
	echo 1 >"$cgroup/cgroup.kill"
	# The cgroup can go once its last process has.
	until usleep 100000 && rmdir "$cgroup" 2>/dev/null; do :; done
	rm -r "$home"
	;;
esac
