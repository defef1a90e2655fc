global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files:
  - rules.yml

scrape_configs:
  # The rules and dashboards treat a job as one deployment. Start each job's name with "streamfraud".
  - job_name: streamfraud
    file_sd_configs:
      - files: [targets.yml]
