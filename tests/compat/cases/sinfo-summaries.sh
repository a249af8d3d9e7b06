# -s, -l and -R, with a drained node and one that is down.
trap 'scontrol update NodeName=n[1-2] State=RESUME; await prints 2 sinfo -h -t idle -p main -n "n[1-2]" -o %D' EXIT
running -w n3 >/dev/null
scontrol update NodeName=n1 State=DOWN Reason=broken
scontrol update NodeName=n2 State=DRAIN Reason='new disk'
sinfo
sinfo -s
sinfo -l | tail -n +2
sinfo -R -o '%E|%t|%N'
sinfo -h -o '%R %A %F %C'
scontrol show node n1 | pick State
