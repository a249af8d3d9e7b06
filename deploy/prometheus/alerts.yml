# Every controller reports the whole cluster, so each rule takes the worst or the best of their reports.
groups:
  - name: rota
    rules:
      - alert: RotaNoLeader
        expr: max by (job) (rota_has_leader) == 0 or max by (job) (up{job=~"rota.*"}) == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "No controller has a quorum, so no job is accepted or started."
          description: "Running jobs go on. Bring back a majority of the controllers."

      - alert: RotaReplicasDiffer
        expr: max by (job) (increase(rota_replica_mismatches_total[1h])) > 0
        labels: { severity: critical }
        annotations:
          summary: "A controller's state has differed from another's."
          description: "`rota events -k controller_differs` names them. Run `rota cluster verify`."

      - alert: RotaControllerDown
        expr: min by (job, member) (rota_member_up) == 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "Controller {{ $labels.member }} does not answer."
          description: "Start it, or rebuild it with `rota cluster replace`, before another fails."

      - alert: RotaControllerLags
        expr: min by (job, member) (rota_member_lag_entries) > 10000
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Controller {{ $labels.member }} is far behind the others."
          description: "Run `rota doctor` there, which times its disk."

      - alert: RotaFrequentElections
        expr: max by (job) (delta(rota_raft_term[30m])) > 5
        labels: { severity: warning }
        annotations:
          summary: "The leader keeps changing."
          description: "Look at the controllers' network, disks and load."

      - alert: RotaSlowSubmissions
        expr: histogram_quantile(0.9, sum by (job, le) (rate(rota_submission_seconds_bucket[5m]))) > 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "A tenth of the submissions take over a second."
          description: "Run `rota doctor` on the controllers, which times their disks."

      - alert: RotaNodesDown
        expr: max by (job) (sum by (job, instance) (rota_nodes{state=~"silent|lost"})) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Nodes have stopped answering."
          description: "`rota nodes` shows which. What their jobs held stays held."

      - alert: RotaNodesFailJobs
        expr: max by (job) (increase(rota_jobs_ended_total{state="node_fail"}[30m])) > 10
        labels: { severity: warning }
        annotations:
          summary: "Many jobs end because their nodes fail."
          description: "`rota history -t node_fail` shows where."

      - alert: RotaPartitionStalled
        expr: min by (job, partition) (rota_partition_ready_jobs) > 0 and max by (job, partition) (rota_partition_cpus_allocated) == 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "Partition {{ $labels.partition }} is idle while jobs wait for it."
          description: "Ask `rota why` about one of them."
