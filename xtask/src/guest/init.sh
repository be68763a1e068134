#!/bin/sh
# PID 1 of the guest. The kernel's command line sets CGROUPS, GPUS and LIMIT.
export PATH=/usr/local/bin:/usr/bin HOME=/root
trap 'poweroff -f' EXIT
set -e

run_script() {
    status=0
    sh /script </dev/null >>/out/output.log 2>&1 || status=$?
    echo $status >/out/status
    exit
}
# As systemd's script.service.
[ "$1" != script ] || run_script

mkdir -p /proc /sys /dev /run /tmp /out /root /etc /var/log
chmod 1777 /tmp
ln -s ../run /var/run
mount -t proc proc /proc
mount -t sysfs sys /sys
mount -t devtmpfs dev /dev
mkdir /dev/pts /dev/shm
ln -s /proc/self/fd /dev/fd
mount -t devpts -o ptmxmode=666 pts /dev/pts
mount -t tmpfs shm /dev/shm
mount -t tmpfs -o mode=755 run /run
mount -t 9p -o trans=virtio,version=9p2000.L,msize=262144 out /out
: >/out/output.log

if [ "$CGROUPS" = v2 ]; then
    mount -t cgroup2 cgroup2 /sys/fs/cgroup
else
    mount -t tmpfs cgroup /sys/fs/cgroup
    for controllers in cpu,cpuacct cpuset memory devices freezer blkio pids; do
        mkdir /sys/fs/cgroup/$controllers
        mount -t cgroup -o $controllers cgroup /sys/fs/cgroup/$controllers
    done
    mkdir /sys/fs/cgroup/systemd
    mount -t cgroup -o none,name=systemd cgroup /sys/fs/cgroup/systemd
fi
mount --make-rshared /
hostname guest
ip link set lo up

xtask guest-devices "$GPUS" >/out/devices.log 2>&1 &
for node in nvidiactl crowded $(seq 0 $((GPUS - 1)) | sed s/^/nvidia/); do
    until [ -c "/dev/$node" ]; do
        kill -0 $!
        sleep 0.1
    done
    chmod 666 "/dev/$node"
done

# The host enforces the limit. This is for when the host's process was killed.
(sleep $((LIMIT + 60)) && poweroff -f) &

[ ! -x /usr/lib/systemd/systemd ] || exec /usr/lib/systemd/systemd --unit=script.service
run_script
