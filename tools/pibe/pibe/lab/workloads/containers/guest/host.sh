#!/bin/sh
# SPDX-License-Identifier: GPL-2.0
#
# Make the guest a host for containers, and start "client" and "server".

set -e

# The bridge announces every port. Keep that off the slow serial console.
dmesg -n 5

# The disk is a loop device. QEMU completes the requests to an emulated disk
# whenever the host gets round to it, so no two runs would be the same.
truncate -s 96M /tmp/disk
losetup /dev/loop0 /tmp/disk
/bin/mke2fs -q -t ext4 -b 4096 -I 256 -E lazy_itable_init=0,lazy_journal_init=0 /dev/loop0
mkdir /containers
mount -t ext4 /dev/loop0 /containers

# The image, which is the lower layer of every container.
mkdir /containers/image
cd /containers/image
mkdir -p bin etc proc tmp usr/share/pages
cp /bin/busybox /bin/hello bin
echo image >etc/hostname
for page in $(seq 32); do
	seq 1000 >"usr/share/pages/$page"
done

mount -t cgroup2 cgroup2 /sys/fs/cgroup
echo +cpu +memory +pids >/sys/fs/cgroup/cgroup.subtree_control

# IPv6 would solicit routers in the middle of the tests.
sysctl -q -w net.ipv6.conf.default.disable_ipv6=1 net.ipv4.ip_forward=1 \
	net.ipv4.conf.all.send_redirects=0 net.ipv4.conf.default.send_redirects=0
/bin/ip link add br0 address 02:00:00:00:00:01 up type bridge
/bin/ip address add 10.0.0.1/24 dev br0
nft -f /etc/nftables.conf

container start client 2
container start server 3
sync
sleep 5
