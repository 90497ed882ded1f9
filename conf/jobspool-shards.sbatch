#!/bin/sh
# Runs a long export or verification in parallel, as a Slurm job array.
# The nodes must be able to read the archive.
#
#   sbatch --array=0-15 jobspool-shards.sbatch /opt/jobspool/bin/jobspool export /shared/out --layout parquet
#   sbatch --array=0-15 jobspool-shards.sbatch /opt/jobspool/bin/jobspool verify
#
#SBATCH --job-name=jobspool
#SBATCH --cpus-per-task=1
#SBATCH --mem=2G
set -eu
if [ $((SLURM_ARRAY_TASK_MAX - SLURM_ARRAY_TASK_MIN + 1)) != "$SLURM_ARRAY_TASK_COUNT" ]; then
    echo "Invalid --array. Use a range without gaps, such as 0-15. To repeat one shard, run jobspool with --shard." >&2
    exit 2
fi
exec "$@" --shard "$((SLURM_ARRAY_TASK_ID - SLURM_ARRAY_TASK_MIN))/$SLURM_ARRAY_TASK_COUNT"
