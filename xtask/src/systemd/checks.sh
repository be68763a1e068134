#!/bin/sh
# Runs in the guest, as a service. The GPU and its driver are simulated.
set -e
trap 'journalctl --no-pager >/out/journal.log' EXIT

# check WHAT COMMAND...: waits for the command to succeed.
check() {
    what=$1
    shift
    deadline=$(($(date +%s) + 90))
    while [ "$(date +%s)" -lt "$deadline" ]; do
        if "$@" >/out/last.log 2>&1; then
            echo "ok     $what"
            return
        fi
        sleep 1
    done
    echo "FAILED $what"
    cat /out/last.log
    exit 1
}

metrics() { wget -qO- http://127.0.0.1:9400/metrics; }
has() { metrics | grep -E "$1"; }
property() { systemctl show --value --property "$1" gpuledger; }
is() { [ "$(property "$1")" = "$2" ]; }
is_billed() { metrics | awk '/^gpu_workload_busy_time_seconds_total.*systemd_unit="train.service"/ && $NF > 1 { found = 1 } END { exit !found }'; }
is_reported() { gpuledger report | grep train.service; }
holds_driver() {
    while read -r pid; do
        find /proc/"$pid"/fd -type l -exec readlink {} \;
    done </sys/fs/cgroup/system.slice/gpuledger.service/cgroup.procs | grep -q /dev/nvidia
}
has_let_go() { is ActiveState active && ! holds_driver; }

# follow FILE: runs the manual's commands. One that needs the agent's first records is tried until it has them.
follow() {
    while read -r line; do
        check "\$ $line" sh -ec "$line" </dev/null
    done <"$1"
}
is_archived() { gpuledger report /var/lib/gpuledger-archive | grep train.service; }
is_gone() { ! systemctl is-active gpuledger gpuledger-archive && [ ! -e /usr/bin/gpuledger ]; }
is_replaced() { is ActiveState active && ! is MainPID "$1"; }

export PATH="$PATH:/usr/sbin" DEBIAN_FRONTEND=noninteractive
cd /dist
systemctl --version | head -n 1
nvml-simctl /usr/lib/x86_64-linux-gnu create --library /opt/libnvml_sim.so '{"minor":0}'
mkdir -p /etc/default /etc/systemd/system
cat >/etc/systemd/system/train.service <<'UNIT'
[Service]
ExecStart=/usr/local/bin/nvml-simctl /usr/lib/x86_64-linux-gnu run '{"tag":"train","duty":0.6}' --seconds 900
UNIT

systemctl start train
follow /single-machine
check "the probes attach inside the unit's sandbox" has '^gpuledger_info.*tracker="fexit"'
check "the ledger is written" has '^gpuledger_source_up.*source="store".* 1$'
check "the ledger is root's alone" [ "$(stat -c %a /var/lib/gpuledger)" = 700 ]
check "a service is billed" is_billed
check "the report names it" is_reported

check "the agent holds the driver" holds_driver
systemctl kill --kill-who=main -s USR1 gpuledger
check "USR1 lets go of it" has_let_go
systemctl kill --kill-who=main -s USR2 gpuledger
check "USR2 takes it back" holds_driver

echo GPULEDGER_TRACKER=kprobe >>/etc/default/gpuledger
systemctl kill --kill-who=main -s KILL gpuledger
check "it is restarted after SIGKILL" is NRestarts 1
check "kprobes attach inside the sandbox too" has '^gpuledger_info.*tracker="kprobe"'
check "a service that was running is billed again" is_billed

follow /slurm
check "the archive has the service" is_archived
check "Slurm can run its scripts" sh -c '[ -x /etc/slurm/prolog.d/gpuledger ] && [ -x /etc/slurm/epilog.d/gpuledger ]'

systemctl stop gpuledger
check "it stops in time, and with success" is Result success
check "the report outlasts it" is_reported

systemctl start gpuledger
agent=$(property MainPID)
/usr/bin/dpkg-deb --raw-extract ./*.deb /tmp/next
sed -i 's/^Version: .*/&.1/' /tmp/next/DEBIAN/control
/usr/bin/dpkg-deb -Znone --build /tmp/next /tmp/next.deb
check "it can be upgraded" apt install -y /tmp/next.deb
check "the upgrade restarts the agent" is_replaced "$agent"
check "the ledger goes on" sh -c 'gpuledger report --strict | grep "in 1 ledger:"'
cp /usr/bin/gpuledger /tmp/gpuledger
for action in remove purge; do
    check "apt can $action it" apt "$action" -y gpuledger
    check "nothing runs" is_gone
    check "the ledger stays" sh -c '/tmp/gpuledger report | grep train.service'
    check "the archive stays" sh -c '/tmp/gpuledger report /var/lib/gpuledger-archive | grep train.service'
done
