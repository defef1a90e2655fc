# The tests that span hours. They evaluate the rules less often, or they would take a minute.
rule_files: [rules.yml]
evaluation_interval: 20m

tests:
  - interval: 1h
    input_series:
      - {series: 'streamfraud_labels_total{job="bad"}', values: '7x26'}
      - {series: 'streamfraud_decisions_total{job="bad"}', values: '0+100x26'}
      - {series: 'streamfraud_labels_total{job="daily"}', values: '0x20 50x6'}
      - {series: 'streamfraud_decisions_total{job="daily"}', values: '0+100x26'}
      - {series: 'streamfraud_labels_total{job="webhooks"}', values: '0x26'}
      - {series: 'streamfraud_labels_joined_total{job="webhooks"}', values: '0+1x26'}
      - {series: 'streamfraud_decisions_total{job="webhooks"}', values: '0+100x26'}
    alert_rule_test:
      - alertname: StreamfraudNoLabels
        eval_time: 26h
        exp_alerts:
          - exp_labels: {severity: warning, job: bad}
            exp_annotations:
              summary: Transactions come, but no label has for two days
              runbook: docs/alerts.md#streamfraudnolabels

  - interval: 1h
    input_series:
      - {series: 'streamfraud_labels_expired_total{job="bad"}', values: '0+20x3'}
      - {series: 'streamfraud_labels_joined_total{job="bad"}', values: '0x3'}
      - {series: 'streamfraud_labels_expired_total{job="good"}', values: '0+20x3'}
      - {series: 'streamfraud_labels_joined_total{job="good"}', values: '0+500x3'}
    alert_rule_test:
      - alertname: StreamfraudLabelsUnmatched
        eval_time: 3h
        exp_alerts:
          - exp_labels: {severity: warning, job: bad}
            exp_annotations:
              summary: Many labels name no known transaction
              runbook: docs/alerts.md#streamfraudlabelsunmatched

  - interval: 1h
    input_series:
      - {series: 'streamfraud_events_waiting{job="bad"}', values: '0+20x3'}
      - {series: 'streamfraud_events_expired_total{job="bad"}', values: '0x3'}
      - {series: 'streamfraud_events_joined_total{job="bad"}', values: '0x3'}
      - {series: 'streamfraud_events_waiting{job="good"}', values: '0+20x3'}
      - {series: 'streamfraud_events_expired_total{job="good"}', values: '0x3'}
      - {series: 'streamfraud_events_joined_total{job="good"}', values: '0+500x3'}
    alert_rule_test:
      - alertname: StreamfraudOutcomesUnmatched
        eval_time: 3h
        exp_alerts:
          - exp_labels: {severity: warning, job: bad}
            exp_annotations:
              summary: Most outcomes and webhooks name no known payment
              runbook: docs/alerts.md#streamfraudoutcomesunmatched

  - interval: 1h
    input_series:
      - {series: 'streamfraud_activities_total{job="bad"}', values: '0+100x4 400x8'}
      - {series: 'streamfraud_decisions_total{job="bad"}', values: '0+50x13'}
      - {series: 'streamfraud_events_total{job="good"}', values: '0+100x13'}
      - {series: 'streamfraud_activities_total{job="good"}', values: '0x13'}
      - {series: 'streamfraud_decisions_total{job="good"}', values: '0+50x13'}
    alert_rule_test:
      - alertname: StreamfraudEventsStopped
        eval_time: 12h
        exp_alerts:
          - exp_labels: {severity: warning, job: bad}
            exp_annotations:
              summary: Outcomes or activities have stopped coming, although payments have not
              runbook: docs/alerts.md#streamfraudeventsstopped

  - name: backups
    interval: 4m
    input_series:
      - {series: 'streamfraud_backup_timestamp_seconds{job="stopped"}', values: '1x410'}
      - {series: 'streamfraud_backup_timestamp_seconds{job="daily"}', values: '1x360 86400x50'}
      - {series: 'streamfraud_backup_timestamp_seconds{job="never"}', values: '0x410'}
    alert_rule_test:
      - alertname: StreamfraudBackupOld
        eval_time: 27h
        exp_alerts:
          - exp_labels: {severity: warning, job: stopped}
            exp_annotations:
              summary: Backups were made, but none for over a day
              runbook: docs/alerts.md#streamfraudbackupold
