#!/bin/sh
# Fails unless `auto` picks the mode in the first argument, and neither that nor kprobe mode runs a probe
# for an ordinary system call. An emulated guest is no place to time a call, so the kernel counts the runs.
set -e
best=$1
opens=$2

# count FILE: sets `runs` to how often the agent's probes ran while this shell opened and closed the file.
# It starts no process, as each exit runs a probe.
count() {
    add_runs -1 0
    left=$opens
    while [ "$left" -gt 0 ]; do
        : <"$1"
        left=$((left - 1))
    done
    add_runs 1 "$runs"
}

add_runs() {
    runs=$2
    for descriptor in /proc/"$agent"/fdinfo/*; do
        while read -r key value; do
            [ "$key" != run_cnt: ] || runs=$((runs + $1 * value))
        done <"$descriptor"
    done
}

expect() {
    "$@" || { echo "FAILED: $*" && exit 1; }
}

echo 1 >/proc/sys/kernel/bpf_stats_enabled
for mode in auto kprobe tracepoint; do
    rm -f /tmp/exported
    /tests/gpuledger run --tracker $mode --interval 100ms >/tmp/exported 2>"/out/$mode.log" &
    agent=$!
    # The first export follows the attaching.
    until [ -s /tmp/exported ]; do
        kill -0 $agent
        sleep 0.2
    done
    kill -STOP $agent
    # One of the kernel's own threads may exit meanwhile.
    for _ in 1 2 3; do
        count /etc/passwd
        if [ "$runs" = 0 ] || [ "$runs" -ge 10 ]; then break; fi
    done
    ordinary=$runs
    count /dev/null
    kill -KILL $agent
    wait $agent 2>/dev/null || true

    echo "$mode: $ordinary runs in $opens opens of a file, and $runs for /dev/null"
    expect [ "$runs" -ge "$opens" ]
    if [ $mode = tracepoint ]; then
        expect [ "$ordinary" -ge "$opens" ]
    else
        expect [ "$ordinary" = 0 ]
    fi
done
expect grep -o "tracking processes in $best mode.*" /out/auto.log
