# For compose.fleet.yaml, whose DNS gives an address for each replica. One job covers the fleet.
global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files:
  - rules.yml

scrape_configs:
  - job_name: streamfraud
    dns_sd_configs:
      - names: [worker, learner]
        type: A
        port: 9464
