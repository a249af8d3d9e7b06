# Scripts that cannot run are refused.
: >empty
echo 'echo no interpreter' >bare
printf '#!/bin/bash\ntrue\n' >job.sh
verdict sbatch empty
verdict sbatch bare
verdict sbatch --wrap true job.sh
verdict sbatch -N 0 job.sh
verdict sbatch -N 3-2 job.sh
verdict sbatch -n 0 job.sh
verdict sbatch --signal=NOPE job.sh
verdict sbatch --begin=someday job.sh
verdict sbatch --open-mode=sideways job.sh
