# Selection by state and partition, and fields of unequal nodes.
running -p short -w g1 --gres=gpu:1 --mem=1000 >/dev/null
sinfo -t mix
sinfo -h -t idle,alloc -N -o %N | sort -u | xargs
sinfo -h -p main -o '%D %c %m'
sinfo -h -o '%D %C'
sinfo -h -N -p short -O 'NodeList:4,Gres:12,AllocMem:6,CPUsState:10,StateLong'
sinfo -h -N -p short -t mix -O GresUsed:30
sinfo -h -e -S -c -o '%c %N'
status sinfo -h -p none
verdict sinfo -t sleepy
