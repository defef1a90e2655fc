# Each `runbook` names its entry in docs/alerts.md. The *.test.yml files test every rule.
groups:
  - name: streamfraud-service
    rules:
      - alert: StreamfraudDown
        expr: up{job=~"streamfraud.*"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The daemon does not answer scrapes
          runbook: docs/alerts.md#streamfrauddown

      - alert: StreamfraudNotReady
        expr: |
          streamfraud_ready == 0
          unless on (job, instance) streamfraud_replication_role{role="standby"} == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The daemon runs, but cannot decide on transactions
          runbook: docs/alerts.md#streamfraudnotready

      - alert: StreamfraudAbsent
        expr: |
          group by (job) (max_over_time(up{job=~"streamfraud.*"}[1d])) unless on (job) up
          or (absent(up{job=~"streamfraud.*"}) unless on () max_over_time(up{job=~"streamfraud.*"}[1d]))
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Prometheus finds no process to scrape
          runbook: docs/alerts.md#streamfraudabsent

      - alert: StreamfraudNoLearner
        expr: count by (job) (streamfraud_serving_model) unless on (job) streamfraud_training_interval_seconds
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Workers run, but their learner does not
          runbook: docs/alerts.md#streamfraudnolearner

      - alert: StreamfraudNoWorker
        expr: count by (job) (streamfraud_training_interval_seconds) unless on (job) streamfraud_serving_model
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: A learner runs, but no worker scores
          runbook: docs/alerts.md#streamfraudnoworker

      - alert: StreamfraudNoProgress
        expr: max by (job) (streamfraud_stalled_seconds) > 120
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Records wait, and none has been committed for minutes
          runbook: docs/alerts.md#streamfraudnoprogress

      - alert: StreamfraudOpenTransaction
        expr: max by (job) (streamfraud_obstacle{cause="open transaction"}) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Records wait behind a producer's open transaction
          runbook: docs/alerts.md#streamfraudopentransaction

      - alert: StreamfraudStalledPartition
        expr: max by (job) (streamfraud_obstacle{cause="stalled partition"}) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A partition holds records, but gives none
          runbook: docs/alerts.md#streamfraudstalledpartition

      - alert: StreamfraudDroppingRecords
        expr: |
          sum by (job) (rate(streamfraud_duplicates_total[10m]) + rate(streamfraud_tombstones_total[10m]))
          > sum by (job) (rate(streamfraud_decisions_total[10m]))
          or max by (job) (streamfraud_obstacle{cause="all dropped"}) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Most records are dropped as repeats or tombstones
          runbook: docs/alerts.md#streamfrauddroppingrecords

      - alert: StreamfraudShortDuplicateHorizon
        expr: |
          min by (job) (streamfraud_duplicate_horizon_seconds{kind="actual"})
          < min by (job) (streamfraud_duplicate_horizon_seconds{kind="configured"})
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Repeated ids are caught for less time than configured
          runbook: docs/alerts.md#streamfraudshortduplicatehorizon

      - alert: StreamfraudScoringWithoutModel
        expr: |
          count by (job) (streamfraud_serving_model == 0)
          and on (job) (streamfraud_champion_info or max_over_time(streamfraud_serving_model[1d]) > 0)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: There is or was a champion, but scores are null
          runbook: docs/alerts.md#streamfraudscoringwithoutmodel

      - alert: StreamfraudDamagedModel
        expr: max by (job) (streamfraud_obstacle{cause="damaged model"}) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: A worker has passed over the champion, as it is damaged
          runbook: docs/alerts.md#streamfrauddamagedmodel

      - alert: StreamfraudFallingBehind
        expr: |
          sum by (job, topic) (streamfraud_consumer_lag_records) > 5000
          and sum by (job, topic) (deriv(streamfraud_consumer_lag_records[5m])) >= 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: The backlog on {{ $labels.topic }} is not shrinking
          runbook: docs/alerts.md#streamfraudfallingbehind

      - alert: StreamfraudSlowDecisions
        expr: |
          histogram_quantile(0.99, sum by (job, le) (rate(streamfraud_latency_seconds_bucket[5m]))) > 2.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over 1% of decisions take more than 2.5 seconds
          runbook: docs/alerts.md#streamfraudslowdecisions

      - alert: StreamfraudNotAnswering
        expr: min by (job) (streamfraud_http_ready) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The checkout gets no decisions
          runbook: docs/alerts.md#streamfraudnotanswering

      - alert: StreamfraudRefusingRequests
        expr: |
          sum by (job) (rate(streamfraud_http_requests_total{status!~"200|404",route!~"/v1/webhooks/.*"}[5m]))
          > 0.01 * sum by (job) (rate(streamfraud_http_requests_total[5m]))
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Over 1% of requests are refused
          runbook: docs/alerts.md#streamfraudrefusingrequests

      - alert: StreamfraudRefusingWebhooks
        expr: |
          sum by (job, processor) (increase(streamfraud_webhook_events_total{result!~"stored|unused"}[2h]))
          > 0.1 * sum by (job, processor) (increase(streamfraud_webhook_events_total[2h]))
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Over 10% of a processor's webhooks are not taken, so fraud reports are being missed
          runbook: docs/alerts.md#streamfraudrefusingwebhooks

      - alert: StreamfraudNoWebhooks
        expr: |
          sum by (job, processor) (increase(streamfraud_webhook_events_total{result="stored"}[6h])) == 0
          and on (job) sum by (job) (increase(streamfraud_decisions_total[6h])) > 20
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Payments are decided, but their processor tells nothing of them
          runbook: docs/alerts.md#streamfraudnowebhooks

      - alert: StreamfraudSlowAnswers
        expr: |
          histogram_quantile(0.99, sum by (job, le) (rate(streamfraud_http_latency_seconds_bucket[5m]))) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 1% of answers take more than 100 ms
          runbook: docs/alerts.md#streamfraudslowanswers

      - alert: StreamfraudUnpublished
        expr: max by (job) (streamfraud_unpublished_decisions) > 1000
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Decisions are not reaching the scores topic
          runbook: docs/alerts.md#streamfraudunpublished

      - alert: StreamfraudRegistryDown
        expr: max by (job) (streamfraud_obstacle{cause="schema registry"}) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Records wait for the schema registry
          runbook: docs/alerts.md#streamfraudregistrydown

      - alert: StreamfraudNoTraffic
        expr: sum by (job) (rate(streamfraud_decisions_total[15m])) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: No transaction has been decided for half an hour
          runbook: docs/alerts.md#streamfraudnotraffic

      - alert: StreamfraudRejectingRecords
        expr: |
          sum by (job) (rate(streamfraud_dead_letters_total[10m]))
          > 0.01 * sum by (job) (rate(streamfraud_decisions_total[10m]))
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: There is more than one dead letter per 100 decisions
          runbook: docs/alerts.md#streamfraudrejectingrecords

      - alert: StreamfraudAtLimit
        expr: |
          sum by (job) (rate(streamfraud_keys_evicted_total[15m]) + rate(streamfraud_labels_evicted_total[15m])) > 0
          or sum by (job) (rate(streamfraud_events_evicted_total[15m]) + rate(streamfraud_activities_dropped_total[15m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Entity history or labels are being dropped at a limit
          runbook: docs/alerts.md#streamfraudatlimit

  - name: streamfraud-model
    rules:
      - alert: StreamfraudNoLabels
        expr: |
          sum by (job) (increase(streamfraud_labels_total[1d])) == 0
          and sum by (job) (increase(streamfraud_decisions_total[1d])) > 0
          unless sum by (job) (increase(streamfraud_labels_joined_total[1d])) > 0
        for: 1d
        labels: {severity: warning}
        annotations:
          summary: Transactions come, but no label has for two days
          runbook: docs/alerts.md#streamfraudnolabels

      - alert: StreamfraudLabelsUnmatched
        expr: |
          sum by (job) (increase(streamfraud_labels_expired_total[1d]))
          > 10 + 0.1 * sum by (job) (increase(streamfraud_labels_joined_total[1d]))
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Many labels name no known transaction
          runbook: docs/alerts.md#streamfraudlabelsunmatched

      - alert: StreamfraudOutcomesUnmatched
        expr: |
          sum by (job) (delta(streamfraud_events_waiting[6h]) + increase(streamfraud_events_expired_total[6h]))
          > 10 + sum by (job) (increase(streamfraud_events_joined_total[6h]))
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Most outcomes and webhooks name no known payment
          runbook: docs/alerts.md#streamfraudoutcomesunmatched

      - alert: StreamfraudEventsStopped
        expr: |
          (
            sum by (job) (increase(streamfraud_events_total[6h])) == 0
            and sum by (job) (increase(streamfraud_events_total[2d])) > 200
            or sum by (job) (increase(streamfraud_activities_total[6h])) == 0
            and sum by (job) (increase(streamfraud_activities_total[2d])) > 200
          )
          and sum by (job) (increase(streamfraud_decisions_total[6h])) > 20
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Outcomes or activities have stopped coming, although payments have not
          runbook: docs/alerts.md#streamfraudeventsstopped

      - alert: StreamfraudNoChampion
        expr: |
          max by (job) (streamfraud_ready) == 1
          unless on (job) (streamfraud_champion_info or streamfraud_serving_model > 0)
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Transactions pass unscored, as there is no model
          runbook: docs/alerts.md#streamfraudnochampion

      - alert: StreamfraudStaleChampion
        expr: streamfraud_champion_age_seconds > 3 * streamfraud_training_interval_seconds
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The champion has outlived three trainings
          runbook: docs/alerts.md#streamfraudstalechampion

      - alert: StreamfraudBackfillStuck
        expr: max by (job) (streamfraud_obstacle{cause="backfill"}) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: A backfill has not ended, so no new model can be promoted
          runbook: docs/alerts.md#streamfraudbackfillstuck

      - alert: StreamfraudTrainingFailing
        expr: sum by (job) (increase(streamfraud_trainings_total{outcome="failed"}[2h])) >= 2
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Training has failed more than once
          runbook: docs/alerts.md#streamfraudtrainingfailing

      - alert: StreamfraudQualityDropped
        expr: |
          streamfraud_f_measure < 0.6 * streamfraud_champion_f_measure
          and on (job) sum by (job) (streamfraud_quality_transactions{result=~"caught|missed"}) >= 30
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The F-measure is far below what training promised
          runbook: docs/alerts.md#streamfraudqualitydropped

      - alert: StreamfraudAlertRateShifted
        expr: max by (job) (streamfraud_drift_alarms{kind="alert rate"}) > 0
        labels: {severity: critical}
        annotations:
          summary: The alert rate is over three times, or under a third of, what training promised
          runbook: docs/alerts.md#streamfraudalertrateshifted

      - alert: StreamfraudFeatureDrift
        expr: sum by (job) (streamfraud_feature_alarm) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Features that differ from training: {{ $value }}"
          runbook: docs/alerts.md#streamfraudfeaturedrift

      - alert: StreamfraudAttack
        expr: max by (job) (streamfraud_attacks_in_progress) > 0
        labels: {severity: critical}
        annotations:
          summary: A slice of traffic is under attack
          runbook: docs/alerts.md#streamfraudattack

      - alert: StreamfraudLabelFeedFault
        expr: max by (job) (streamfraud_label_feed_fault) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Fraud reports have collapsed or surged, so no model is promoted
          runbook: docs/alerts.md#streamfraudlabelfeedfault

      - alert: StreamfraudShortMaturity
        expr: max by (job) (streamfraud_obstacle{cause="short maturity"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over a tenth of fraud reports come after labels.maturity
          runbook: docs/alerts.md#streamfraudshortmaturity

      - alert: StreamfraudTooFewFrauds
        expr: |
          max by (job) (streamfraud_obstacle{cause="too few frauds"}) > 0
          and on (job) streamfraud_champion_info
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The window holds too few frauds to train on
          runbook: docs/alerts.md#streamfraudtoofewfrauds

      - alert: StreamfraudTrainingStuck
        expr: |
          max by (job) (streamfraud_training_running_seconds / streamfraud_training_timeout_seconds) > 0.5
        labels: {severity: warning}
        annotations:
          summary: A training has used over half of training.timeout
          runbook: docs/alerts.md#streamfraudtrainingstuck

      - alert: StreamfraudMissingFields
        expr: |
          max by (job) (streamfraud_drift_alarms{kind="missing"}) > 0
          or sum by (job) (rate(streamfraud_incomplete_transactions_total[5m]))
          > 0.01 * sum by (job) (rate(streamfraud_decisions_total[5m]))
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Transactions are scored without fields that the model expects
          runbook: docs/alerts.md#streamfraudmissingfields

      - alert: StreamfraudDatedAhead
        expr: sum by (job) (increase(streamfraud_transactions_ahead_total[1h])) > 5
        labels: {severity: warning}
        annotations:
          summary: Transactions are dated far ahead of their stream
          runbook: docs/alerts.md#streamfrauddatedahead

      - alert: StreamfraudBadValues
        expr: |
          sum by (job, field) (rate(streamfraud_bad_values_total[10m]))
          > on (job) group_left 0.01 * sum by (job) (rate(streamfraud_decisions_total[10m]))
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A field cannot be computed for over 1% of transactions
          runbook: docs/alerts.md#streamfraudbadvalues

      - alert: StreamfraudDeclineSurge
        expr: |
          sum by (job) (rate(streamfraud_declines_total[5m])) / sum by (job) (rate(streamfraud_decisions_total[5m])) > 0.02
          and sum by (job) (increase(streamfraud_declines_total[5m])) >= 20
          unless sum by (job) (rate(streamfraud_declines_total[5m])) / sum by (job) (rate(streamfraud_decisions_total[5m]))
            < 3 * sum by (job) (rate(streamfraud_declines_total[1d] offset 15m)) / sum by (job) (rate(streamfraud_decisions_total[1d] offset 15m))
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Far more payments are declined than usual
          runbook: docs/alerts.md#streamfrauddeclinesurge

      - alert: StreamfraudChallengeSurge
        expr: |
          sum by (job) (rate(streamfraud_challenges_total[5m])) / sum by (job) (rate(streamfraud_decisions_total[5m])) > 0.1
          and sum by (job) (increase(streamfraud_challenges_total[5m])) >= 20
          unless sum by (job) (rate(streamfraud_challenges_total[5m])) / sum by (job) (rate(streamfraud_decisions_total[5m]))
            < 3 * sum by (job) (rate(streamfraud_challenges_total[1d] offset 15m)) / sum by (job) (rate(streamfraud_decisions_total[1d] offset 15m))
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Far more payments are challenged than usual
          runbook: docs/alerts.md#streamfraudchallengesurge

      - alert: StreamfraudNoChallengeResults
        expr: |
          sum by (job) (increase(streamfraud_challenges_total[1d])) >= 50
          unless sum by (job) (increase(streamfraud_payment_events_total{kind=~"challenge_passed|challenge_failed|abandoned|authorized"}[1d])) > 0
          unless sum by (job) (increase(streamfraud_void_labels_total[1d])) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Payments are challenged, and no result comes back
          runbook: docs/alerts.md#streamfraudnochallengeresults

      - alert: StreamfraudAbsentRuleField
        expr: max by (job) (streamfraud_obstacle{cause="absent rule field"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A rule names a field that no payment has had
          runbook: docs/alerts.md#streamfraudabsentrulefield

      - alert: StreamfraudControlsRefused
        expr: max by (job, cause) (streamfraud_obstacle{cause=~"config refused|damaged list|invalid rule|damaged audit|no decline threshold"}) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: A rule, list or threshold is not in force
          runbook: docs/alerts.md#streamfraudcontrolsrefused

  - name: streamfraud-console
    rules:
      - alert: StreamfraudConsoleBehind
        expr: streamfraud_console_index_stopped == 1 or streamfraud_console_index_behind_seconds > 600
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The console's index has stopped or fallen behind
          runbook: docs/alerts.md#streamfraudconsolebehind

      - alert: StreamfraudConsoleDown
        expr: |
          group by (job) (max_over_time(streamfraud_console_index_stopped[1d]))
          unless on (job) streamfraud_console_index_stopped
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The console does not answer scrapes
          runbook: docs/alerts.md#streamfraudconsoledown

  - name: streamfraud-availability
    rules:
      - alert: StreamfraudBackupOld
        expr: time() - (max by (job) (streamfraud_backup_timestamp_seconds) > 0) > 26 * 3600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Backups were made, but none for over a day
          runbook: docs/alerts.md#streamfraudbackupold

      - alert: StreamfraudStandbyLost
        expr: |
          max by (job) (streamfraud_replication_in_sync) == 0
          and on (job) streamfraud_replication_role{role="primary"} == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: The primary has no standby in sync, so answers are on one disk
          runbook: docs/alerts.md#streamfraudstandbylost

      - alert: StreamfraudNoPrimary
        expr: |
          max by (job) (streamfraud_replication_role{role="standby"}) == 1
          unless on (job) streamfraud_replication_role{role="primary"} == 1
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: A standby runs, but no primary does
          runbook: docs/alerts.md#streamfraudnoprimary

      - alert: StreamfraudTwoPrimaries
        expr: sum by (job) (streamfraud_replication_role{role="primary"}) > 1
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: Both nodes of a pair act as the primary
          runbook: docs/alerts.md#streamfraudtwoprimaries

      - alert: StreamfraudStandbyConfig
        expr: max by (job) (streamfraud_replication_config_differs) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The standby's config is not the primary's
          runbook: docs/alerts.md#streamfraudstandbyconfig
