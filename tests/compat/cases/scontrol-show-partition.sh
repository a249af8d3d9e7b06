# A partition's limits and nodes.
for name in main short; do
  scontrol show partition "$name" | pick PartitionName Default DefaultTime MaxTime MaxNodes Nodes State TotalCPUs TotalNodes
done
scontrol -o show part | grep -c .
verdict scontrol show partition none
scontrol show config | grep -E '^(DefMemPerCPU|MinJobAge|KillWait|GresTypes) '
