# sbatch reads #PBS lines unless told not to.
printf '#!/bin/bash\n#PBS -N from-pbs\n#PBS -l walltime=00:30:00\n#PBS -q short\ntrue\n' >job.sh
id=$(submit -H job.sh)
job "$id" JobName TimeLimit Partition WorkDir | mask_dir
job "$id" StdOut | mask_dir | sed "s/-$id\./-JOB./"
job "$(submit -H --ignore-pbs job.sh)" JobName TimeLimit Partition
