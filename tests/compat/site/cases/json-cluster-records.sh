# Every key of a node, a partition, a reservation and a row of sinfo.
trap 'cancel_all; scontrol delete reservation=later; scontrol update node=n2 state=resume' EXIT
running -p gpu -c 2 --gres=gpu:t4:1 >/dev/null
scontrol update node=n2 state=drain reason=disk
scontrol create reservation=later start=now+1day duration=60 nodes=n3 users=daemon flags=maint >/dev/null
of_the_machine=(cpu_load free_mem load memory.free architecture operating_system '*_time' last_busy port version
  temporary_disk 'disk.*' 'cluster*')
for node in g1 n2; do
  scontrol --json show node $node | json 'd["nodes"]' | leaves "${of_the_machine[@]}" reason_changed_at tres
done
for partition in gpu lean packed; do
  scontrol --json show partition $partition | json 'd["partitions"]' | leaves cluster
done
scontrol --json show reservation later | json 'd["reservations"]' | leaves '*_time' purge_completed.time
sinfo --json -p gpu | json 'd["sinfo"]' | leaves "${of_the_machine[@]}" partition
scontrol --json ping | json '{**d, "pings": d["pings"][:1]}' | leaves 'pings.0.*' plugin client
