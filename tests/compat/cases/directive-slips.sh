# Slips that Slurm takes.
for line in --mail-type=START,END --cpus-per-gpu=4 --distribution=nopack "-J cut \\"; do
  printf '#!/bin/sh\n#SBATCH %s\n#SBATCH -n 2\n' "$line" >job.sh
  job "$(submit --hold job.sh)" JobName NumTasks NumCPUs
done
verdict sbatch --mail-type=START --wrap true
verdict sbatch --array=1:22 --wrap true
