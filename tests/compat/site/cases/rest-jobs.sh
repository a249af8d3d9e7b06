# The way of a job through the REST API.
trap cancel_all EXIT
answer() { json "$1" | sed "s/^/$(cat status) /"; }
describe() { python3 -c "import json, os; print(json.dumps({'job': dict(current_working_directory=os.getcwd(), environment=['A=1'], $1)}))"; }

id=$(rest POST slurm/job/submit "$(describe "name='portal', argv=['tool', 'one', 'two words'], standard_output='out',
  script='#!/bin/bash\\n#SBATCH -t 7\\necho \$A \$# \$2 \$SLURM_CPUS_ON_NODE \$SLURM_MEM_PER_NODE; exit 3', hold=True, partition='main',
  cpus_per_task=2, memory_per_node={'set': True, 'number': 100}, time_limit={'set': True, 'number': 5}")" | json 'd["job_id"]')
fields='[[j[k] for k in "name job_state hold command comment".split()] + [j["time_limit"]["number"]] for j in d["jobs"]]'
rest GET "slurm/job/$id" >job.json; answer "$fields" <job.json
rest POST "slurm/job/$id" '{"comment": "changed", "time_limit": 9}' >/dev/null; cat status
rest GET "slurm/job/$id" >job.json; answer "$fields" <job.json
rest POST "slurm/job/$id" '{"hold": false}' >/dev/null; cat status
accounted "$id"
cat out
rest GET "slurm/jobs/state/?job_id=$id" >job.json; answer '[j["state"] for j in d["jobs"]]' <job.json
rest GET "slurmdb/job/$id" >job.json; answer '[(j["state"]["current"], j["exit_code"], len(j["steps"])) for j in d["jobs"]]' <job.json
rest GET 'slurmdb/jobs?job_name=portal&skip_steps=true&state=failed&start_time=now-1hour&end_time=now%2B1hour' >job.json
answer '[(j["name"], j["steps"]) for j in d["jobs"]]' <job.json

echo '--- what is gone, or never was'
rest DELETE "slurm/job/$id" >job.json; answer '[it["error"]["code"] for it in d["status"]]' <job.json
rest DELETE slurm/job/999999 >job.json; answer '[it["error"]["code"] for it in d["status"]]' <job.json
rest GET slurm/job/999999 >job.json; answer '[it["error_number"] for it in d["errors"]]' <job.json
rest POST slurm/job/999999 '{"name": "x"}' >job.json; answer '[it["error_number"] for it in d["errors"]]' <job.json
rest GET slurmdb/job/999999 >job.json; answer 'd["jobs"]' <job.json

echo '--- an array with GPUs'
id=$(rest POST slurm/job/submit "$(describe "script='#!/bin/sh\\ntrue', array='1-3', hold=True, partition='gpu', tasks=2,
  tres_per_node='gres/gpu:a100:2', mail_type=['END'], shared=['none'], nice=3, excluded_nodes=['n1']")" | json 'd["job_id"]')
rest GET "slurm/job/$id" >job.json
answer '[[j[k] for k in "array_task_string tres_per_node tasks mail_type shared nice excluded_nodes".split()] for j in d["jobs"]]' <job.json
rest DELETE slurm/jobs "{\"jobs\": [\"${id}_2\"]}" >job.json; answer 'd["status"]' <job.json
rest GET "slurm/jobs/state/?job_id=$id" >job.json; answer 'sorted((j["job_id"].split("_")[1], j["state"]) for j in d["jobs"] if "PENDING" in j["state"])' <job.json

echo '--- the rest of the cluster'
rest GET slurm/nodes >all.json; answer 'sorted(it["name"] for it in d["nodes"])' <all.json
rest GET slurm/partition/gpu >all.json; answer '[it["nodes"]["configured"] for it in d["partitions"]]' <all.json
rest GET slurm/reservations >all.json; answer 'd["reservations"]' <all.json
rest GET slurm/shares >all.json; answer 'sorted((it["name"], it["parent"], it["shares"]["number"]) for it in d["shares"]["shares"] if it["name"] != "root")' <all.json
rest GET 'slurmdb/account/physics?with_assocs=true' >all.json; answer '[[it["user"] for it in d["accounts"][0]["associations"]]]' <all.json
rest GET slurmdb/qos/debug >all.json; answer 'd["qos"][0]["limits"]["max"]["wall_clock"]' <all.json
