# What a pending job asked for.
id=$(held -p short -N 1 -n 2 -c 2 --mem-per-cpu=1G --gres=gpu:1 -L solver:2 -w g1 -x n3 -C amd --nice=5 -t 20)
show "$id" '%b|%W|%n|%x|%m|%c|%C|%y|%f|%L|%l|%M|%N|%B|%K|%v|%E|%k|%o|%Q|%S|%e'
show "$(held -N 2 --ntasks-per-node=3 --exclusive)" '%D|%C|%c|%m|%h'
show "$(held -N 1-2)" '%D|%C'
squeue -h -j "$id" -O 'NumTasks:|,cpus-per-task:|,MinMemory:|,tres-per-node:|,Requeue:|,RestartCnt:|,Licenses:'
