# Each fault begins after ten minutes. Its alert must be silent before, and the only one that fires after.
rule_files: [../../deploy/prometheus/alerts.yml]

tests:
  - interval: 1m
    input_series:
      - { series: 'rota_has_leader{job="rota",instance="a"}', values: 1x10 0x50 }
      - { series: 'rota_has_leader{job="rota",instance="b"}', values: 0x60 }
    promql_expr_test:
      - { expr: &firing 'count by (alertname) (ALERTS{alertstate="firing"})', eval_time: 9m }
      - { expr: *firing, eval_time: 50m, exp_samples: [{ labels: '{alertname="RotaNoLeader"}', value: 1 }] }
  - interval: 1m
    input_series:
      - { series: 'rota_replica_mismatches_total{job="rota",instance="a"}', values: 0x10 1x50 }
    promql_expr_test:
      - { expr: *firing, eval_time: 9m }
      - { expr: *firing, eval_time: 50m, exp_samples: [{ labels: '{alertname="RotaReplicasDiffer"}', value: 1 }] }
  - interval: 1m
    input_series:
      - { series: 'rota_member_up{job="rota",instance="a",member="c2"}', values: 1x5 0 1x4 0x50 }
    promql_expr_test:
      - { expr: *firing, eval_time: 9m }
      - { expr: *firing, eval_time: 50m, exp_samples: [{ labels: '{alertname="RotaControllerDown"}', value: 1 }] }
  - interval: 1m
    input_series:
      - { series: 'rota_member_lag_entries{job="rota",instance="a",member="c2"}', values: 5x10 20000x50 }
    promql_expr_test:
      - { expr: *firing, eval_time: 9m }
      - { expr: *firing, eval_time: 50m, exp_samples: [{ labels: '{alertname="RotaControllerLags"}', value: 1 }] }
  - interval: 1m
    input_series:
      - { series: 'rota_raft_term{job="rota",instance="a"}', values: 1x5 2x5 3+1x50 }
    promql_expr_test:
      - { expr: *firing, eval_time: 9m }
      - { expr: *firing, eval_time: 50m, exp_samples: [{ labels: '{alertname="RotaFrequentElections"}', value: 1 }] }
  - interval: 1m
    input_series:
      - { series: 'rota_submission_seconds_bucket{job="rota",le="1"}', values: 0+10x10 100x50 }
      - { series: 'rota_submission_seconds_bucket{job="rota",le="2.5"}', values: 0+10x60 }
      - { series: 'rota_submission_seconds_bucket{job="rota",le="+Inf"}', values: 0+10x60 }
    promql_expr_test:
      - { expr: *firing, eval_time: 9m }
      - { expr: *firing, eval_time: 50m, exp_samples: [{ labels: '{alertname="RotaSlowSubmissions"}', value: 1 }] }
  - interval: 1m
    input_series:
      - { series: 'rota_nodes{job="rota",instance="a",state="drained"}', values: 3x60 }
      - { series: 'rota_nodes{job="rota",instance="a",state="lost"}', values: 0x10 1x50 }
    promql_expr_test:
      - { expr: *firing, eval_time: 9m }
      - { expr: *firing, eval_time: 50m, exp_samples: [{ labels: '{alertname="RotaNodesDown"}', value: 1 }] }
  - interval: 1m
    input_series:
      - { series: 'rota_jobs_ended_total{job="rota",instance="a",state="node_fail"}', values: 0x10 0+1x50 }
    promql_expr_test:
      - { expr: *firing, eval_time: 9m }
      - { expr: *firing, eval_time: 50m, exp_samples: [{ labels: '{alertname="RotaNodesFailJobs"}', value: 1 }] }
  - interval: 1m
    input_series:
      - { series: 'rota_partition_ready_jobs{job="rota",instance="a",partition="gpu"}', values: 4x60 }
      - { series: 'rota_partition_cpus_allocated{job="rota",instance="a",partition="gpu"}', values: 8x10 0x50 }
    promql_expr_test:
      - { expr: *firing, eval_time: 9m }
      - { expr: *firing, eval_time: 50m, exp_samples: [{ labels: '{alertname="RotaPartitionStalled"}', value: 1 }] }
