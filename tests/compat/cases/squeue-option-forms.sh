# Abbreviations, attached values and variables.
a=$(held -J a)
held -J b -p short >/dev/null
squeue --noh --job "$a" --form=%j
squeue -hj"$a" -o%j
squeue -h --jobs="$a" --states=PD,R --user="$(id -u)" -o %j
SQUEUE_PARTITION=short squeue -h -o %j
SQUEUE_NAMES=a SQUEUE_FORMAT2=name:.4 squeue -h
verdict squeue -t sleeping
verdict squeue -j x
status squeue -h -j "$a,9999999"
