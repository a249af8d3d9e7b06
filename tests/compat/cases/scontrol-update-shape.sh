# A pending job's size can change.
id=$(held -n 2 --mem=1G)
scontrol update JobId="$id" MinMemoryNode=2048 Features=ssd ExcNodeList=n1 Nice=7 Requeue=0
job "$id" MinMemoryNode Features ExcNodeList Nice Requeue
scontrol update job "$id" name=renamed timelimit=30
scontrol update job="$id" TimeLimit=+15
job "$id" JobName TimeLimit
id=$(held --array=1-9%2)
scontrol update JobId="$id" ArrayTaskThrottle=4
show "$id" %K
verdict scontrol update JobId="$id" Colour=red
