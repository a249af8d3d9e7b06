# A drained node that still runs a job is draining.
trap 'scontrol update NodeName=n1 State=RESUME' EXIT
id=$(running -w n1)
scontrol update NodeName=n1 State=DRAIN Reason=soon
node n1 '%t %T %C'
scontrol show node n1 | pick State
sinfo -h -t drain -p main -o %N
scancel "$id"
await prints drained node n1 %T
