# -d gives the CPUs and GPUs on each node; a pending job has none.
id=$(running -p short -w g1 -c 2 --mem=1G --gres=gpu:1)
scontrol -d show job "$id" | pick Nodes CPU_IDs Mem TresPerNode MinCPUsNode
job "$(held -n 3 --mem-per-cpu=2G)" NodeList NumCPUs NumTasks MinMemoryCPU StartTime EndTime RunTime TRES Command
job "$(held --array=1-4)" ArrayTaskId
