# Scrapes three controllers. The rules and the dashboard tell clusters apart by the label `job`.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: rota
    static_configs:
      - targets: ["head1:7410", "head2:7410", "head3:7410"]
