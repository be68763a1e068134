#!/bin/sh
# Tells gpuledger that a job has ended on this node. It always succeeds.
folder=/run/gpuledger/slurm
PATH=/usr/bin:/bin rm -f "$folder/$SLURM_JOB_ID.job" "$folder/$SLURM_JOB_ID.shards" 2>/dev/null
exit 0
