# SBATCH_* variables stand for options.
export SBATCH_PARTITION=short SBATCH_MEM_PER_NODE=1G SBATCH_GRES=gpu:1 SBATCH_CONSTRAINT=amd SBATCH_NO_REQUEUE=1
export SBATCH_OUTPUT=chosen SBATCH_ARRAY_INX=1-2
job "$(held)" Partition MinMemoryNode TresPerNode Features Requeue StdOut ArrayTaskId | mask_dir
