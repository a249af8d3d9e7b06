# -S sorts by several keys, and - reverses one.
held -J b -t 30 -n 2 >/dev/null
held -J a -t 5 -n 10 -p short >/dev/null
held -J c -t 120 -n 2 >/dev/null
for keys in j -j l -l C,-j -P,j i -i; do echo "$keys: $(squeue -h -S "$keys" -o %j | xargs)"; done
SQUEUE_SORT=-j squeue -h -o %j | xargs
