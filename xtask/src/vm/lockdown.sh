#!/bin/sh
# Locks the guest's kernel down for good, in two steps.
set -e

lock() {
    mount -t securityfs security /sys/kernel/security
    echo "$1" >/sys/kernel/security/lockdown
    # A pod can't see that file.
    umount /sys/kernel/security
}

# expect MODE WORDS: the agent logs these words before its first export.
expect() {
    rm -f /tmp/exported
    /tests/gpuledger run --tracker "$1" --interval 100ms >/tmp/exported 2>/out/lockdown.log &
    until [ -s /tmp/exported ]; do
        kill -0 $! || { cat /out/lockdown.log && exit 1; }
        sleep 0.2
    done
    kill -KILL $!
    wait $! 2>/dev/null || true
    grep "$2" /out/lockdown.log || { echo "FAILED: no '$2' in the log" && exit 1; }
}

# Secure Boot's level, which leaves the probes alone.
lock integrity
expect auto "tracking processes in \(fexit\|kprobe\) mode"
lock confidentiality
expect auto "tracking processes in procfs mode.*kernel lockdown"
