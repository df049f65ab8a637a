#!/usr/bin/env bash
# Makes a modelled disk, prints "DEVICE CGROUP", and undoes everything once its
# standard input ends. That happens however the program that started it ends.
set -euo pipefail
mount_point=$1 cgroup_root=$2 reads_per_second=$3 bytes_per_second=$4 max_sectors_kb=$5 read_ahead_kb=$6
image=$mount_point.img
export PATH=$PATH:/usr/sbin:/sbin

# Each is set once there is something to undo.
device='' mounted='' cgroup=''

# retry COMMAND... tries for 10 s, and shows the error of a last try.
retry() {
	for _ in {1..100}; do
		"$@" 2>/dev/null && return
		sleep 0.1
	done
	"$@"
}

# Attaching changes the queue settings too, so they are noted before it. It fails if
# another program takes the free device first.
attach() {
	local free
	free=$(losetup --find) || return
	block=/sys/block/${free#/dev/}
	queue=$block/queue
	old_max_sectors_kb=$(<"$queue/max_sectors_kb")
	old_read_ahead_kb=$(<"$queue/read_ahead_kb")
	losetup --direct-io=on "$free" "$image" || return
	device=$free
}

# A killed process may still wait for reads, so the limits are lifted first.
remove_cgroup() {
	limit_reads 0 0
	xargs -r kill -KILL <"$cgroup/cgroup.procs"
	rmdir "$cgroup"
}

limit_reads() {
	echo "$device_number $1" >"$cgroup/blkio.throttle.read_iops_device"
	echo "$device_number $2" >"$cgroup/blkio.throttle.read_bps_device"
}

# A loop device keeps its queue settings after it is detached, and detaching can
# change them too. Writing 0 makes the kernel forget that max_sectors_kb was ever
# set; older kernels refuse that.
restore_queue() {
	echo 0 2>/dev/null >"$queue/max_sectors_kb"
	if [[ $(<"$queue/max_sectors_kb") != "$old_max_sectors_kb" ]]; then
		echo "$old_max_sectors_kb" >"$queue/max_sectors_kb" || return
	fi
	echo "$old_read_ahead_kb" >"$queue/read_ahead_kb"
}

undo() {
	local status=$?
	set +e
	trap '' INT TERM
	[[ -z $cgroup ]] || retry remove_cgroup || status=1
	[[ -z $mounted ]] || retry umount "$mount_point" || status=1
	[[ -z $device ]] || losetup --detach "$device" || status=1
	[[ -z $device ]] || restore_queue || status=1
	rm -f "$image" && rmdir "$mount_point" || status=1
	exit "$status"
}

mkdir "$mount_point"
trap undo EXIT
trap '' HUP PIPE

truncate --size 4G "$image"
retry attach
device_number=$(<"$block/dev")
if [[ $(<"$block/loop/dio") != 1 ]]; then
	echo "the file system of $image has no direct I/O" >&2
	exit 1
fi

# The tables are written now, so that the kernel does not write them during a turn.
mkfs.ext4 -q -E lazy_itable_init=0,lazy_journal_init=0 "$device"
mount "$device" "$mount_point"
mounted=yes

echo "$max_sectors_kb" >"$queue/max_sectors_kb"
echo "$read_ahead_kb" >"$queue/read_ahead_kb"

cgroup=$(mktemp -d "$cgroup_root/sluice-peers-XXXXXX")
limit_reads "$reads_per_second" "$bytes_per_second"

echo "$device $cgroup"
read -r || true
