global:
  scrape_interval: 5s
  evaluation_interval: 30s

rule_files: [alerts.yml]

# One job for each consumer group, with its replicas and trainers as the targets.
scrape_configs:
  - job_name: msgode
    static_configs:
      - targets: ["daemon:9464"]
