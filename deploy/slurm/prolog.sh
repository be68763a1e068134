#!/bin/sh
# Tells gpuledger of a job that starts on this node. Slurm runs it as root, with variables that
# slurmd sets and a job can't. It always succeeds, and what can take time runs after it has exited.
# shellcheck disable=SC2153,SC2317 # Slurm sets the variables, and `save` calls the functions.
folder=/run/gpuledger/slurm
exec 3>&1 </dev/null >/dev/null 2>&1
umask 022
slurm=$(dirname "$(readlink "/proc/$PPID/exe")")
export PATH="$PATH:/usr/sbin:/usr/bin:/sbin:/bin:$slurm:$slurm/../bin"

# save FILE COMMAND...: the agent never sees half of a file. A command that fails leaves the old file, or an empty one.
save() {
    file=$1
    shift
    if "$@" >"$folder/.$file.$$"; then
        mv -f "$folder/.$file.$$" "$folder/$file"
    else
        rm -f "$folder/.$file.$$"
        true >>"$folder/$file"
    fi
}

# A NUL ends each value, as a user can put a line break into the name of an account.
job() {
    printf '%s\0' "SLUID=$SLURM_JOB_SLUID" "UID=$SLURM_JOB_UID" "USER=$SLURM_JOB_USER" \
        "ACCOUNT=$SLURM_JOB_ACCOUNT" "PARTITION=$SLURM_JOB_PARTITION" \
        "GPUS=$SLURM_JOB_GPUS" "VISIBLE=$CUDA_VISIBLE_DEVICES" "MPS=$CUDA_MPS_ACTIVE_THREAD_PERCENTAGE"
}

# apart COMMAND...: under cgroup v2, `slurmd -G` lifts the CPU and memory limits of its cgroup, which here is the daemon's.
# So the command gets a cgroup of its own. Unless that is named `slurmd`, it would move itself to one that is.
apart() {
    own=/sys/fs/cgroup$(sed -n 's/^0:://p' /proc/self/cgroup)
    if [ ! -w /sys/fs/cgroup/cgroup.subtree_control ]; then
        "$@"
        return
    fi
    spare=${own%/*}/gpuledger.$$
    # shellcheck disable=SC2016 # The inner shell expands them.
    mkdir -p "$spare/slurmd" && sh -c 'echo $$ >"$0/cgroup.procs" && exec "$@"' "$spare/slurmd" "$@"
    rmdir "$spare/slurmd" "$spare"
}

# Which device file each of Slurm's GPU numbers stands for, and how many shards it has. `-v` outranks `SlurmdDebug=error`.
devices() {
    apart timeout 20 slurmd -G -v -N "$SLURMD_NODENAME" 2>&1 | grep 'Gres Name='
}

# Only the controller knows how many shards a job has.
shards() {
    scontrol --details show job "$SLURM_JOB_ID" |
        sed -n 's/^ *Nodes=\([^ ]*\) CPU_IDs=.* GRES=/\1 /p' |
        while read -r nodes gres; do
            if scontrol show hostnames "$nodes" | grep -qxF "$SLURMD_NODENAME"; then echo "$gres"; fi
        done
}

if [ "$1" = shards ]; then
    shards >&3
elif [ "$1" = details ]; then
    [ -n "$(find "$folder/devices" -mmin -1)" ] || save devices devices
    if grep -q 'Name=shard' "$folder/devices"; then
        # A job's comment can hold lines like Slurm's own that take long to read, so a part of the answer is no answer.
        save "$SLURM_JOB_ID.shards" timeout 30 sh "$0" shards
        [ -e "$folder/$SLURM_JOB_ID.job" ] || rm -f "$folder/$SLURM_JOB_ID.shards"
    fi
elif [ -n "$SLURM_JOB_ID" ] && mkdir -p "$folder"; then
    # A job that is requeued comes again under its ID.
    rm -f "$folder/$SLURM_JOB_ID.shards"
    save "$SLURM_JOB_ID.job" job
    # Slurm kills the prolog's process group once it exits, so the child must have left that by then.
    # shellcheck disable=SC2016 # The inner shell expands it.
    [ -z "$SLURM_JOB_GPUS" ] || setsid -w sh -c 'sh "$0" details 3>&- >/dev/null &' "$0"
fi
exit 0
