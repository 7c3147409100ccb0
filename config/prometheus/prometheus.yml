global:
  scrape_interval: 15s
  evaluation_interval: 30s

rule_files:
  - "*rules*.yml"

scrape_configs:
  - job_name: warmfront
    static_configs:
      - targets: ["warmfront:8788"] # each replica's own admin port, never a load balancer
    # With an admin token:
    # authorization:
    #   credentials_file: /run/secrets/warmfront-admin-token
