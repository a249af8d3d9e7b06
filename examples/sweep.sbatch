#!/bin/bash
#SBATCH --job-name=sweep
#SBATCH --array=1-6%4
#SBATCH --cpus-per-task=4
#SBATCH --mem=8G
#SBATCH --time=5

echo "sweep $SLURM_ARRAY_TASK_ID" >>runs
sleep 2
