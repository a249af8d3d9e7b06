# Every key of a job and of a step, in the queue and in the history.
varying=(job_id '*_time' last_sched_evaluation allocating_node priority max_nodes)
slurms_own=(association_id association.id flags)
trap cancel_all EXIT
id=$(as daemon submit -J active -p gpu --gres=gpu:t4:1 -n 2 -c 2 --mem=1G -t 30 -q high --comment=note --mail-type=END,FAIL \
  -C amd --nice=5 --requeue -o out -e err --wrap 'srun -n 2 -J inner sleep 600')
await prints "$id.0" bash -c "squeue -h -s -j $id -o %i | grep -v batch"
echo '--- a running job'
scontrol --json show job "$id" | json 'd["jobs"]' | leaves "${varying[@]}" "${slurms_own[@]}" 'cores.*.status' | mask_dir
echo '--- its step'
squeue --json -s -j "$id" | json '[it for it in d["steps"] if it["name"] == "inner"]' |
  leaves id 'time.*' srun.pid submit_line distribution tres.allocation 'tres.per.*'

echo '--- a waiting array'
array=$(as bin held -J parked -a 1-5%2 --exclusive -x n2 --mem-per-cpu=200 --no-requeue -o out)
squeue --json -j "$array" | json 'd["jobs"]' | leaves "${varying[@]}" "${slurms_own[@]}" array_job_id | mask_dir

echo '--- the history'
failed=$(as daemon submit -J failing -w n1 -c 2 --mem=1G -t 30 -o out -e err --wrap 'exit 3')
accounted "$failed"
sacct --json -j "$failed" | json 'd["jobs"]' | leaves "${varying[@]}" "${slurms_own[@]}" step.id 'time.[!l]*' 'CPU.*' \
  'tres.requested.[amt]*' 'tres.consumed.*' 0.tres.allocated submit_line | mask_dir
