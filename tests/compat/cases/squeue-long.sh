# -l and --start, without the line of the date.
held -J waiting -t 90 >/dev/null
squeue -l | tail -n 2 | mask_columns 11 18 | mask_columns 39 46
squeue --start | mask_columns 11 18 | mask_columns 39 46
