# requeuehold puts a running job back, held; hold takes lists and names.
id=$(running -J again)
status scontrol requeuehold "$id"
await_state "$id" PENDING
job "$id" JobState Priority Restarts
verdict scontrol requeue "$(running --no-requeue)"
a=$(submit -J later --begin=now+1hour --wrap true)
b=$(submit --begin=now+1hour --wrap true)
scontrol uhold "$a,$b"
show "$a,$b" %r
scontrol release name=later
job "$b" Reason
verdict scontrol hold 9999999
