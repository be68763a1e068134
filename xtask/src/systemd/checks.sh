#!/bin/sh
# Runs in the guest, as a service. The GPU and its driver are simulated.
set -e
trap 'journalctl --no-pager >/out/journal.log' EXIT

# check WHAT COMMAND...: waits for the command to succeed.
check() {
    what=$1
    shift
    for _ in $(seq 120); do
        if "$@" >/out/last.log 2>&1; then
            echo "ok     $what"
            return
        fi
        sleep 1
    done
    echo "FAILED $what"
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

systemctl --version | head -n 1
nvml-simctl /opt/sim create --library /opt/libnvml_sim.so '{"minor":0}'
mkdir -p /etc/default
cat >/etc/default/gpuledger <<SETTINGS
GPULEDGER_NVML_LIB=/opt/sim/libnvidia-ml.so.1
GPULEDGER_INTERVAL=1s
SETTINGS
cat >/etc/systemd/system/train.service <<'UNIT'
[Service]
ExecStart=/usr/local/bin/nvml-simctl /opt/sim run '{"tag":"train","duty":0.6}' --seconds 900
UNIT

systemctl enable --now gpuledger
check "the probes attach inside the unit's sandbox" has '^gpuledger_info.*tracker="fexit"'
check "the ledger is written" has '^gpuledger_source_up.*source="store".* 1$'
check "the ledger is root's alone" [ "$(stat -c %a /var/lib/gpuledger)" = 700 ]
systemctl start train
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

systemctl stop gpuledger
check "it stops in time, and with success" is Result success
check "the report outlasts it" is_reported
