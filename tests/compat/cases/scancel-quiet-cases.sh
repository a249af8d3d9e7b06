# Cancelling what is gone succeeds; a malformed id or none at all does not.
id=$(submit --wrap true)
finish "$id"
status scancel "$id"
status scancel 9999999
verdict scancel
verdict scancel x
a=$(running -J a)
held -J b >/dev/null
scancel --me -t PENDING
squeue -h -o %j
scancel --name=other "$a"
show "$a" %T
