#!/bin/sh
# slurmd.sh NODE DEPLOY GRES_TYPES: runs a Slurm of one node with its accounting, then a mix of jobs, and prints what sacct has.
# NODE is the test node's root. Run it as the first process of new PID, mount and network namespaces.
set -eu
node=$1 deploy=$2 types=$3 work=$1/slurm name=n$(basename "$1" | tr -dc a-zA-Z0-9)
exec 3>&1 >&2
ip link set lo up
# Slurm resolves no name on a machine whose only address is loopback's.
ip address add 192.0.2.1/32 dev lo
mkdir -p "$work/etc" "$work/state" "$work/spool" "$node/run/munge"
chmod 755 "$node"
cp "$deploy"/slurm/*.sh "$work"
mount --bind "$node/run" /run
mount --bind "$work/etc" /etc/slurm
cd "$work"

# Where the types include shards, Slurm itself expands the ranges of gres.conf.
shards=
[ "$types" = gpu ] || shards=yes
cat >etc/slurm.conf <<END
ClusterName=test
SlurmctldHost=$(hostname -s)(127.0.0.1)
StateSaveLocation=$work/state
SlurmdSpoolDir=$work/spool
ProctrackType=proctrack/cgroup
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1,sched_min_interval=0
SlurmdParameters=config_overrides
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=127.0.0.1
AccountingStorageTRES=gres/gpu${shards:+,gres/shard}
GresTypes=$types
SlurmdDebug=error
Prolog=$work/prolog.sh
Epilog=$work/epilog.sh
PrologFlags=Contain
NodeName=$name NodeAddr=127.0.0.1 NodeHostname=$(hostname -s) CPUs=16 Gres=gpu:plain:3,gpu:sliced:1${shards:+,shard:4}
PartitionName=short Nodes=ALL Default=YES
PartitionName=long Nodes=ALL
END
cat >etc/gres.conf <<END
Name=gpu Type=plain File=$node/dev/nvidia[5,7-8]
Name=gpu Type=sliced File=$node/dev/nvidia9
${shards:+Name=shard Count=4 File=$node/dev/nvidia9}
END
printf '%s\n' CgroupAutomount=no IgnoreSystemd=yes >etc/cgroup.conf
printf '%s\n' DbdHost=localhost StorageType=accounting_storage/mysql StorageHost=127.0.0.1 StorageUser=root >etc/slurmdbd.conf
chmod 600 etc/slurmdbd.conf

await() {
    tries=300
    until "$@" >/dev/null 2>&1; do
        [ $((tries -= 1)) -gt 0 ] || { echo "gave up on: $*" && exit 1; }
        sleep 0.2
    done
}
mungekey --create --keyfile munge.key
munged --force --key-file "$work/munge.key" --log-file "$work/munge.log" --seed-file "$work/munge.seed"
database="--no-defaults --user=root --datadir=$work/database --innodb-log-file-size=8M --innodb-flush-log-at-trx-commit=0"
mkdir -p database
# shellcheck disable=SC2086 # The options are several words.
mariadbd $database --skip-grant-tables --socket="$work/database.sock" 2>database.log &
await test -S database.sock
slurmdbd -D &
await sacctmgr --immediate add cluster test
for account in physics biology; do
    sacctmgr --immediate add account $account
    sacctmgr --immediate add user root,nobody account=$account
done
slurmctld -D &
await scontrol ping
slurmd -D -N "$name" &
await sh -c 'sinfo --noheader --format=%T | grep -qx idle'

submit() {
    sbatch --parsable --output=/dev/null --chdir=/ "$@"
}
submit --gres=gpu:plain:2 --account=physics --wrap 'sleep 5.3'
cancelled=$(submit --gres=gpu:plain:1 --account=physics --wrap 'sleep 60')
# It waits for one of those GPUs, and lies in its own environment.
submit --gres=gpu:plain:1 --account=biology --partition=long --uid=nobody \
    --export=ALL,SLURM_JOB_ACCOUNT=physics,SLURM_JOB_GPUS=3,CUDA_VISIBLE_DEVICES=0 --wrap 'srun sleep 2; srun sleep 2'
if [ "$shards" ]; then
    submit --gres=shard:1 --account=physics --wrap 'sleep 10; exit 1'
    submit --gres=shard:3 --account=biology --comment="$(printf 'x\n  Nodes=%s CPU_IDs=0 GRES=shard:1' "$name")" --wrap 'sleep 9'
else
    submit --gres=gpu:sliced:1 --account=physics --wrap 'sleep 4; exit 1'
    submit --gres=gpu:sliced:1 --account=biology --wrap 'sleep 4'
fi
submit --account=physics --wrap 'sleep 1'
await sh -c "squeue --noheader --jobs $cancelled --format=%T | grep -qx RUNNING"
sleep 4
scancel "$cancelled"
await sh -c '! squeue --noheader | grep -q .'
accounts() {
    sacct --allusers --allocations --noheader --parsable2 --format=JobID,User,Account,Partition,ElapsedRaw,AllocTRES,End
}
are_stored() {
    [ "$(accounts | grep -vc 'Unknown$')" = 6 ]
}
await are_stored
accounts >&3
scontrol shutdown
sleep 1
find /sys/fs/cgroup -depth -type d -path "*$name*" -delete || true
