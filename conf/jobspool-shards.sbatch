#!/bin/sh
# Spreads a long export or verification over a Slurm job array. The nodes must be able to read the archive.
#
#   sbatch --array=0-15 jobspool-shards.sbatch /opt/jobspool/bin/jobspool export /shared/out --layout parquet
#   sbatch --array=0-15 jobspool-shards.sbatch /opt/jobspool/bin/jobspool verify
#
#SBATCH --job-name=jobspool
#SBATCH --cpus-per-task=1
#SBATCH --mem=2G
set -eu
if [ $((SLURM_ARRAY_TASK_MAX - SLURM_ARRAY_TASK_MIN + 1)) != "$SLURM_ARRAY_TASK_COUNT" ]; then
    echo "The array's indices must have no gaps. To run one share again, give --shard yourself." >&2
    exit 2
fi
exec "$@" --shard "$((SLURM_ARRAY_TASK_ID - SLURM_ARRAY_TASK_MIN))/$SLURM_ARRAY_TASK_COUNT"
