# promtool test rules rules.test.yml
# Each test holds a job that must fire, and near misses that must not.
rule_files: [rules.yml]
evaluation_interval: 1m

tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="streamfraud-bad"}', values: '1 0x10'}
      - {series: 'up{job="streamfraud-blip"}', values: '1 1 1 1 0 0 1'}
      - {series: 'up{job="another"}', values: '0x10'}
    alert_rule_test:
      - alertname: StreamfraudDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, job: streamfraud-bad}
            exp_annotations:
              summary: The daemon does not answer scrapes
              runbook: docs/alerts.md#streamfrauddown

  - interval: 1m
    input_series:
      - {series: 'streamfraud_ready{job="bad"}', values: '0x10'}
      - {series: 'streamfraud_ready{job="starting"}', values: '0x3 1x7'}
    alert_rule_test:
      - alertname: StreamfraudNotReady
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, job: bad}
            exp_annotations:
              summary: The daemon runs, but cannot decide on transactions
              runbook: docs/alerts.md#streamfraudnotready

  - interval: 1m
    input_series:
      - {series: 'up{job="another"}', values: '1x10'}
    alert_rule_test:
      - alertname: StreamfraudAbsent
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: Prometheus finds no process to scrape
              runbook: docs/alerts.md#streamfraudabsent

  - interval: 1m
    input_series:
      - {series: 'up{job="streamfraud-bad",instance="a"}', values: '1 1 stale'}
      - {series: 'up{job="streamfraud-moved",instance="a"}', values: '1 1 stale'}
      - {series: 'up{job="streamfraud-moved",instance="b"}', values: '_ _ 1x10'}
    alert_rule_test:
      - alertname: StreamfraudAbsent
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, job: streamfraud-bad}
            exp_annotations:
              summary: Prometheus finds no process to scrape
              runbook: docs/alerts.md#streamfraudabsent

  - interval: 1m
    input_series:
      - {series: 'streamfraud_ready{job="bad"}', values: '1x70'}
      - {series: 'streamfraud_serving_model{job="bad"}', values: '3x70'}
      - {series: 'streamfraud_serving_model{job="good",instance="w"}', values: '3x70'}
      - {series: 'streamfraud_training_interval_seconds{job="good",instance="l"}', values: '86400x70'}
    alert_rule_test:
      - alertname: StreamfraudNoLearner
        eval_time: 70m
        exp_alerts:
          - exp_labels: {severity: critical, job: bad}
            exp_annotations:
              summary: Workers run, but their learner does not
              runbook: docs/alerts.md#streamfraudnolearner
      - {alertname: StreamfraudNoChampion, eval_time: 70m, exp_alerts: []}

  - interval: 1m
    input_series:
      - {series: 'streamfraud_training_interval_seconds{job="bad"}', values: '86400x10'}
      - {series: 'streamfraud_serving_model{job="bad",instance="w"}', values: '3 3 stale'}
      - {series: 'streamfraud_serving_model{job="single"}', values: '0x10'}
      - {series: 'streamfraud_training_interval_seconds{job="single"}', values: '86400x10'}
    alert_rule_test:
      - alertname: StreamfraudNoWorker
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, job: bad}
            exp_annotations:
              summary: A learner runs, but no worker scores
              runbook: docs/alerts.md#streamfraudnoworker

  - interval: 1m
    input_series:
      - {series: 'streamfraud_stalled_seconds{job="bad"}', values: '0+60x5'}
      - {series: 'streamfraud_ready{job="bad"}', values: '1 0 1 0 1 0'}
      - {series: 'streamfraud_stalled_seconds{job="blip"}', values: '0 0 30 90 150 0'}
    alert_rule_test:
      - alertname: StreamfraudNoProgress
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, job: bad}
            exp_annotations:
              summary: Records wait, and none has been committed for minutes
              runbook: docs/alerts.md#streamfraudnoprogress

  - interval: 1m
    input_series:
      - {series: 'streamfraud_obstacle{job="bad",cause="open transaction"}', values: '1x5'}
      - {series: 'streamfraud_obstacle{job="blip",cause="open transaction"}', values: '0 1 0 0 1 1'}
      - {series: 'streamfraud_obstacle{job="other",cause="no model"}', values: '1x5'}
    alert_rule_test:
      - alertname: StreamfraudOpenTransaction
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, job: bad}
            exp_annotations:
              summary: Records wait behind a producer's open transaction
              runbook: docs/alerts.md#streamfraudopentransaction

  - interval: 1m
    input_series:
      - {series: 'streamfraud_obstacle{job="bad",cause="stalled partition"}', values: '1x5'}
      - {series: 'streamfraud_obstacle{job="good",cause="stalled partition"}', values: '0x5'}
    alert_rule_test:
      - alertname: StreamfraudStalledPartition
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, job: bad}
            exp_annotations:
              summary: A partition holds records, but gives none
              runbook: docs/alerts.md#streamfraudstalledpartition

  - interval: 1m
    input_series:
      - {series: 'streamfraud_duplicates_total{job="repeats"}', values: '0+99x15'}
      - {series: 'streamfraud_tombstones_total{job="repeats"}', values: '0+0x15'}
      - {series: 'streamfraud_decisions_total{job="repeats"}', values: '0+1x15'}
      - {series: 'streamfraud_duplicates_total{job="nulls"}', values: '0+0x15'}
      - {series: 'streamfraud_tombstones_total{job="nulls"}', values: '0+50x15'}
      - {series: 'streamfraud_decisions_total{job="nulls"}', values: '0+0x15'}
      - {series: 'streamfraud_duplicates_total{job="good"}', values: '0+20x15'}
      - {series: 'streamfraud_tombstones_total{job="good"}', values: '0+5x15'}
      - {series: 'streamfraud_decisions_total{job="good"}', values: '0+900x15'}
    alert_rule_test:
      - alertname: StreamfraudDroppingRecords
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, job: repeats}
            exp_annotations:
              summary: Most records are dropped as repeats or tombstones
              runbook: docs/alerts.md#streamfrauddroppingrecords
          - exp_labels: {severity: critical, job: nulls}
            exp_annotations:
              summary: Most records are dropped as repeats or tombstones
              runbook: docs/alerts.md#streamfrauddroppingrecords

  - interval: 1m
    input_series:
      - {series: 'streamfraud_duplicate_horizon_seconds{job="bad",instance="a",kind="actual"}', values: '4800x10'}
      - {series: 'streamfraud_duplicate_horizon_seconds{job="bad",instance="b",kind="actual"}', values: '604800x10'}
      - {series: 'streamfraud_duplicate_horizon_seconds{job="bad",instance="a",kind="configured"}', values: '604800x10'}
      - {series: 'streamfraud_duplicate_horizon_seconds{job="good",instance="a",kind="actual"}', values: '604800x10'}
      - {series: 'streamfraud_duplicate_horizon_seconds{job="good",instance="a",kind="configured"}', values: '604800x10'}
    alert_rule_test:
      - alertname: StreamfraudShortDuplicateHorizon
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, job: bad}
            exp_annotations:
              summary: Repeated ids are caught for less time than configured
              runbook: docs/alerts.md#streamfraudshortduplicatehorizon

  - interval: 1m
    input_series:
      - {series: 'streamfraud_serving_model{job="worker",instance="w"}', values: '0x10'}
      - {series: 'streamfraud_champion_info{job="worker",instance="l"}', values: '1x10'}
      - {series: 'streamfraud_serving_model{job="lost"}', values: '4 4 0x8'}
      - {series: 'streamfraud_serving_model{job="new"}', values: '0x10'}
      - {series: 'streamfraud_serving_model{job="first"}', values: '0x7 1x2'}
    alert_rule_test:
      - alertname: StreamfraudScoringWithoutModel
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, job: worker}
            exp_annotations:
              summary: There is or was a champion, but scores are null
              runbook: docs/alerts.md#streamfraudscoringwithoutmodel
          - exp_labels: {severity: critical, job: lost}
            exp_annotations:
              summary: There is or was a champion, but scores are null
              runbook: docs/alerts.md#streamfraudscoringwithoutmodel

  - interval: 1m
    input_series:
      - {series: 'streamfraud_obstacle{job="bad",cause="damaged model"}', values: '1x5'}
      - {series: 'streamfraud_obstacle{job="good",cause="damaged model"}', values: '0x5'}
    alert_rule_test:
      - alertname: StreamfraudDamagedModel
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, job: bad}
            exp_annotations:
              summary: A worker has passed over the champion, as it is damaged
              runbook: docs/alerts.md#streamfrauddamagedmodel

  - interval: 1m
    input_series:
      - {series: 'streamfraud_obstacle{job="bad",cause="backfill"}', values: '1x35'}
      - {series: 'streamfraud_obstacle{job="brief",cause="backfill"}', values: '0x25 1x10'}
    alert_rule_test:
      - alertname: StreamfraudBackfillStuck
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning, job: bad}
            exp_annotations:
              summary: A backfill has not ended, so no new model can be promoted
              runbook: docs/alerts.md#streamfraudbackfillstuck

  - interval: 1m
    input_series:
      - {series: 'streamfraud_consumer_lag_records{job="bad",topic="payments"}', values: '6000+100x15'}
      - {series: 'streamfraud_consumer_lag_records{job="catching-up",topic="payments"}', values: '900000-9000x15'}
      - {series: 'streamfraud_consumer_lag_records{job="small",topic="payments"}', values: '100+10x15'}
    alert_rule_test:
      - alertname: StreamfraudFallingBehind
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, job: bad, topic: payments}
            exp_annotations:
              summary: The backlog on payments is not shrinking
              runbook: docs/alerts.md#streamfraudfallingbehind

  - interval: 1m
    input_series:
      - {series: 'streamfraud_latency_seconds_bucket{job="bad",le="2.5"}', values: '0+900x20'}
      - {series: 'streamfraud_latency_seconds_bucket{job="bad",le="10.0"}', values: '0+1000x20'}
      - {series: 'streamfraud_latency_seconds_bucket{job="bad",le="+Inf"}', values: '0+1000x20'}
      - {series: 'streamfraud_latency_seconds_bucket{job="good",le="2.5"}', values: '0+995x20'}
      - {series: 'streamfraud_latency_seconds_bucket{job="good",le="10.0"}', values: '0+1000x20'}
      - {series: 'streamfraud_latency_seconds_bucket{job="good",le="+Inf"}', values: '0+1000x20'}
    alert_rule_test:
      - alertname: StreamfraudSlowDecisions
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, job: bad}
            exp_annotations:
              summary: Over 1% of decisions take more than 2.5 seconds
              runbook: docs/alerts.md#streamfraudslowdecisions

  - interval: 1m
    input_series:
      - {series: 'streamfraud_decisions_total{job="bad"}', values: '0+100x5 500x35'}
      - {series: 'streamfraud_decisions_total{job="slow"}', values: '0+1x40'}
    alert_rule_test:
      - alertname: StreamfraudNoTraffic
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, job: bad}
            exp_annotations:
              summary: No transaction has been decided for half an hour
              runbook: docs/alerts.md#streamfraudnotraffic

  - interval: 1m
    input_series:
      - {series: 'streamfraud_dead_letters_total{job="bad"}', values: '0+50x15'}
      - {series: 'streamfraud_decisions_total{job="bad"}', values: '0x15'}
      - {series: 'streamfraud_dead_letters_total{job="good"}', values: '0+5x15'}
      - {series: 'streamfraud_decisions_total{job="good"}', values: '0+1000x15'}
    alert_rule_test:
      - alertname: StreamfraudRejectingRecords
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, job: bad}
            exp_annotations:
              summary: There is more than one dead letter per 100 decisions
              runbook: docs/alerts.md#streamfraudrejectingrecords

  - interval: 1m
    input_series:
      - {series: 'streamfraud_keys_evicted_total{job="bad"}', values: '0+5x20'}
      - {series: 'streamfraud_labels_evicted_total{job="bad"}', values: '0x20'}
      - {series: 'streamfraud_keys_evicted_total{job="long-ago"}', values: '70x20'}
      - {series: 'streamfraud_labels_evicted_total{job="long-ago"}', values: '0x20'}
    alert_rule_test:
      - alertname: StreamfraudAtLimit
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, job: bad}
            exp_annotations:
              summary: Entity history or labels are being dropped at a limit
              runbook: docs/alerts.md#streamfraudatlimit

  - interval: 1m
    input_series:
      - {series: 'streamfraud_ready{job="bad"}', values: '1x65'}
      - {series: 'streamfraud_ready{job="good"}', values: '1x65'}
      - {series: 'streamfraud_champion_info{job="good",model="3",strategy="smote"}', values: '1x65'}
    alert_rule_test:
      - alertname: StreamfraudNoChampion
        eval_time: 65m
        exp_alerts:
          - exp_labels: {severity: warning, job: bad}
            exp_annotations:
              summary: Transactions pass unscored, as there is no model
              runbook: docs/alerts.md#streamfraudnochampion

  - interval: 1m
    input_series:
      - {series: 'streamfraud_champion_age_seconds{job="bad"}', values: '300000+60x65'}
      - {series: 'streamfraud_training_interval_seconds{job="bad"}', values: '86400x65'}
      - {series: 'streamfraud_champion_age_seconds{job="weekly"}', values: '300000+60x65'}
      - {series: 'streamfraud_training_interval_seconds{job="weekly"}', values: '604800x65'}
    alert_rule_test:
      - alertname: StreamfraudStaleChampion
        eval_time: 65m
        exp_alerts:
          - exp_labels: {severity: warning, job: bad}
            exp_annotations:
              summary: The champion has outlived three trainings
              runbook: docs/alerts.md#streamfraudstalechampion

  - interval: 1m
    input_series:
      - {series: 'streamfraud_trainings_total{job="bad",outcome="failed"}', values: '0 1 2 3x27'}
      - {series: 'streamfraud_trainings_total{job="once",outcome="failed"}', values: '0 1x29'}
      - {series: 'streamfraud_trainings_total{job="once",outcome="passed"}', values: '0+1x30'}
    alert_rule_test:
      - alertname: StreamfraudTrainingFailing
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, job: bad}
            exp_annotations:
              summary: Training has failed more than once
              runbook: docs/alerts.md#streamfraudtrainingfailing

  - interval: 1m
    input_series:
      - {series: 'streamfraud_f_measure{job="bad"}', values: '0.3x35'}
      - {series: 'streamfraud_champion_f_measure{job="bad"}', values: '0.8x35'}
      - {series: 'streamfraud_quality_transactions{job="bad",result="missed"}', values: '40x35'}
      - {series: 'streamfraud_f_measure{job="few-frauds"}', values: '0.3x35'}
      - {series: 'streamfraud_champion_f_measure{job="few-frauds"}', values: '0.8x35'}
      - {series: 'streamfraud_quality_transactions{job="few-frauds",result="missed"}', values: '5x35'}
      - {series: 'streamfraud_quality_transactions{job="few-frauds",result="passed"}', values: '9000x35'}
      - {series: 'streamfraud_f_measure{job="good"}', values: '0.7x35'}
      - {series: 'streamfraud_champion_f_measure{job="good"}', values: '0.8x35'}
      - {series: 'streamfraud_quality_transactions{job="good",result="caught"}', values: '40x35'}
    alert_rule_test:
      - alertname: StreamfraudQualityDropped
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning, job: bad}
            exp_annotations:
              summary: The F-measure is far below what training promised
              runbook: docs/alerts.md#streamfraudqualitydropped

  - interval: 1m
    input_series:
      - {series: 'streamfraud_drift_alarms{job="bad",kind="alert rate"}', values: '0 1x20'}
      - {series: 'streamfraud_drift_alarms{job="good",kind="alert rate"}', values: '0x20'}
      - {series: 'streamfraud_drift_alarms{job="good",kind="missing"}', values: '1x20'}
    alert_rule_test:
      - alertname: StreamfraudAlertRateShifted
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: critical, job: bad}
            exp_annotations:
              summary: The alert rate is over three times, or under a third of, what training promised
              runbook: docs/alerts.md#streamfraudalertrateshifted

  - interval: 1m
    input_series:
      - {series: 'streamfraud_feature_alarm{job="bad",feature="amount"}', values: '1x65'}
      - {series: 'streamfraud_feature_alarm{job="bad",feature="channel"}', values: '1x65'}
      - {series: 'streamfraud_feature_alarm{job="good",feature="amount"}', values: '0x65'}
    alert_rule_test:
      - alertname: StreamfraudFeatureDrift
        eval_time: 65m
        exp_alerts:
          - exp_labels: {severity: warning, job: bad}
            exp_annotations:
              summary: "Features that differ from training: 2"
              runbook: docs/alerts.md#streamfraudfeaturedrift

  - interval: 1m
    input_series:
      - {series: 'streamfraud_label_feed_fault{job="bad",kind="collapse"}', values: '1x5'}
      - {series: 'streamfraud_label_feed_fault{job="bad",kind="surge"}', values: '0x5'}
      - {series: 'streamfraud_label_feed_fault{job="mended",kind="surge"}', values: '1 1 0x3'}
    alert_rule_test:
      - alertname: StreamfraudLabelFeedFault
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, job: bad}
            exp_annotations:
              summary: Fraud reports have collapsed or surged, so no model is promoted
              runbook: docs/alerts.md#streamfraudlabelfeedfault

  - interval: 1m
    input_series:
      - {series: 'streamfraud_obstacle{job="bad",cause="too few frauds"}', values: '1x20'}
      - {series: 'streamfraud_champion_info{job="bad"}', values: '1x20'}
      - {series: 'streamfraud_obstacle{job="new",cause="too few frauds"}', values: '1x20'}
      - {series: 'streamfraud_obstacle{job="good",cause="too few frauds"}', values: '0x20'}
      - {series: 'streamfraud_champion_info{job="good"}', values: '1x20'}
    alert_rule_test:
      - alertname: StreamfraudTooFewFrauds
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, job: bad}
            exp_annotations:
              summary: The window holds too few frauds to train on
              runbook: docs/alerts.md#streamfraudtoofewfrauds

  - interval: 1m
    input_series:
      - {series: 'streamfraud_obstacle{job="bad",cause="short maturity"}', values: '1x20'}
      - {series: 'streamfraud_obstacle{job="good",cause="short maturity"}', values: '0x20'}
    alert_rule_test:
      - alertname: StreamfraudShortMaturity
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, job: bad}
            exp_annotations:
              summary: Over a tenth of fraud reports come after labels.maturity
              runbook: docs/alerts.md#streamfraudshortmaturity

  - interval: 1m
    input_series:
      - {series: 'streamfraud_training_running_seconds{job="bad"}', values: '0+60x20'}
      - {series: 'streamfraud_training_timeout_seconds{job="bad"}', values: '1800x20'}
      - {series: 'streamfraud_training_running_seconds{job="good"}', values: '0+60x20'}
      - {series: 'streamfraud_training_timeout_seconds{job="good"}', values: '14400x20'}
    alert_rule_test:
      - alertname: StreamfraudTrainingStuck
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, job: bad}
            exp_annotations:
              summary: A training has used over half of training.timeout
              runbook: docs/alerts.md#streamfraudtrainingstuck

  - interval: 1m
    input_series:
      - {series: 'streamfraud_incomplete_transactions_total{job="bad"}', values: '0+50x10'}
      - {series: 'streamfraud_decisions_total{job="bad"}', values: '0+1000x10'}
      - {series: 'streamfraud_incomplete_transactions_total{job="good"}', values: '0+1x10'}
      - {series: 'streamfraud_decisions_total{job="good"}', values: '0+1000x10'}
      - {series: 'streamfraud_drift_alarms{job="good",kind="distribution"}', values: '1x10'}
    alert_rule_test:
      - alertname: StreamfraudMissingFields
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, job: bad}
            exp_annotations:
              summary: Transactions are scored without fields that the model expects
              runbook: docs/alerts.md#streamfraudmissingfields

  - interval: 1m
    input_series:
      - {series: 'streamfraud_transactions_ahead_total{job="bad"}', values: '0+1x20'}
      - {series: 'streamfraud_transactions_ahead_total{job="one-gap"}', values: '0x10 1x10'}
    alert_rule_test:
      - alertname: StreamfraudDatedAhead
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, job: bad}
            exp_annotations:
              summary: Transactions are dated far ahead of their stream
              runbook: docs/alerts.md#streamfrauddatedahead

  - interval: 1m
    input_series:
      - {series: 'streamfraud_decisions_total{job="bad"}', values: '0+1000x20'}
      - {series: 'streamfraud_bad_values_total{job="bad",field="km"}', values: '0+20x20'}
      - {series: 'streamfraud_bad_values_total{job="bad",field="rare"}', values: '0+5x20'}
    alert_rule_test:
      - alertname: StreamfraudBadValues
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, job: bad, field: km}
            exp_annotations:
              summary: A field cannot be computed for over 1% of transactions
              runbook: docs/alerts.md#streamfraudbadvalues

  - interval: 1m
    input_series:
      - {series: 'streamfraud_decisions_total{job="bad"}', values: '0+1000x70'}
      - {series: 'streamfraud_declines_total{job="bad"}', values: '0+10x60 700+100x9'}
      - {series: 'streamfraud_decisions_total{job="strict"}', values: '0+1000x70'}
      - {series: 'streamfraud_declines_total{job="strict"}', values: '0+100x70'}
      - {series: 'streamfraud_decisions_total{job="quiet"}', values: '0+10x70'}
      - {series: 'streamfraud_declines_total{job="quiet"}', values: '0x60 1+1x9'}
    alert_rule_test:
      - alertname: StreamfraudDeclineSurge
        eval_time: 66m
        exp_alerts:
          - exp_labels: {severity: critical, job: bad}
            exp_annotations:
              summary: Far more payments are declined than usual
              runbook: docs/alerts.md#streamfrauddeclinesurge

  - interval: 1m
    input_series:
      - {series: 'streamfraud_decisions_total{job="bad"}', values: '0+1000x80'}
      - {series: 'streamfraud_challenges_total{job="bad"}', values: '0+30x60 2200+400x19'}
      - {series: 'streamfraud_decisions_total{job="strict"}', values: '0+1000x80'}
      - {series: 'streamfraud_challenges_total{job="strict"}', values: '0+400x80'}
    alert_rule_test:
      - alertname: StreamfraudChallengeSurge
        eval_time: 72m
        exp_alerts:
          - exp_labels: {severity: warning, job: bad}
            exp_annotations:
              summary: Far more payments are challenged than usual
              runbook: docs/alerts.md#streamfraudchallengesurge

  - interval: 1m
    input_series:
      - {series: 'streamfraud_challenges_total{job="bad"}', values: '0+10x90'}
      - {series: 'streamfraud_payment_events_total{job="bad",kind="refunded"}', values: '0+1x90'}
      - {series: 'streamfraud_challenges_total{job="good"}', values: '0+10x90'}
      - {series: 'streamfraud_payment_events_total{job="good",kind="abandoned"}', values: '0+1x90'}
      - {series: 'streamfraud_challenges_total{job="fleet"}', values: '0+10x90'}
      - {series: 'streamfraud_void_labels_total{job="fleet"}', values: '0+1x90'}
    alert_rule_test:
      - alertname: StreamfraudNoChallengeResults
        eval_time: 80m
        exp_alerts:
          - exp_labels: {severity: warning, job: bad}
            exp_annotations:
              summary: Payments are challenged, and no result comes back
              runbook: docs/alerts.md#streamfraudnochallengeresults

  - interval: 1m
    input_series:
      - {series: 'streamfraud_obstacle{job="bad",cause="config refused"}', values: '1x10'}
      - {series: 'streamfraud_obstacle{job="mended",cause="damaged list"}', values: '1 1 0x8'}
      - {series: 'streamfraud_obstacle{job="console",cause="invalid rule"}', values: '1x10'}
    alert_rule_test:
      - alertname: StreamfraudControlsRefused
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, job: console, cause: invalid rule}
            exp_annotations:
              summary: A rule, list or threshold is not in force
              runbook: docs/alerts.md#streamfraudcontrolsrefused
          - exp_labels: {severity: warning, job: bad, cause: config refused}
            exp_annotations:
              summary: A rule, list or threshold is not in force
              runbook: docs/alerts.md#streamfraudcontrolsrefused

  - interval: 1m
    input_series:
      - {series: 'streamfraud_obstacle{job="bad", cause="absent rule field"}', values: '1x20'}
      - {series: 'streamfraud_obstacle{job="rare", cause="absent rule field"}', values: '1x7 0x12'}
    alert_rule_test:
      - alertname: StreamfraudAbsentRuleField
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, job: bad}
            exp_annotations:
              summary: A rule names a field that no payment has had
              runbook: docs/alerts.md#streamfraudabsentrulefield

  - interval: 1m
    input_series:
      - {series: 'streamfraud_http_ready{job="bad"}', values: '0x10'}
      - {series: 'streamfraud_http_ready{job="restarted"}', values: '1 1 1 1 0 1'}
    alert_rule_test:
      - alertname: StreamfraudNotAnswering
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, job: bad}
            exp_annotations:
              summary: The checkout gets no decisions
              runbook: docs/alerts.md#streamfraudnotanswering

  - interval: 1m
    input_series:
      - {series: 'streamfraud_http_requests_total{job="bad",status="200"}', values: '0+100x20'}
      - {series: 'streamfraud_http_requests_total{job="bad",status="503"}', values: '0+5x20'}
      - {series: 'streamfraud_http_requests_total{job="lookups",status="200"}', values: '0+100x20'}
      - {series: 'streamfraud_http_requests_total{job="lookups",status="404"}', values: '0+50x20'}
    alert_rule_test:
      - alertname: StreamfraudRefusingRequests
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, job: bad}
            exp_annotations:
              summary: Over 1% of requests are refused
              runbook: docs/alerts.md#streamfraudrefusingrequests

  - interval: 1m
    input_series:
      - {series: 'streamfraud_http_latency_seconds_bucket{job="bad",le="0.1"}', values: '0+90x30'}
      - {series: 'streamfraud_http_latency_seconds_bucket{job="bad",le="0.25"}', values: '0+100x30'}
      - {series: 'streamfraud_http_latency_seconds_bucket{job="bad",le="+Inf"}', values: '0+100x30'}
      - {series: 'streamfraud_http_latency_seconds_bucket{job="good",le="0.1"}', values: '0+100x30'}
      - {series: 'streamfraud_http_latency_seconds_bucket{job="good",le="0.25"}', values: '0+100x30'}
      - {series: 'streamfraud_http_latency_seconds_bucket{job="good",le="+Inf"}', values: '0+100x30'}
    alert_rule_test:
      - alertname: StreamfraudSlowAnswers
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, job: bad}
            exp_annotations:
              summary: Over 1% of answers take more than 100 ms
              runbook: docs/alerts.md#streamfraudslowanswers

  - interval: 1m
    input_series:
      - {series: 'streamfraud_unpublished_decisions{job="bad"}', values: '0+900x20'}
      - {series: 'streamfraud_unpublished_decisions{job="busy"}', values: '50x20'}
    alert_rule_test:
      - alertname: StreamfraudUnpublished
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, job: bad}
            exp_annotations:
              summary: Decisions are not reaching the scores topic
              runbook: docs/alerts.md#streamfraudunpublished

  - interval: 1m
    input_series:
      - {series: 'streamfraud_obstacle{job="bad",cause="schema registry"}', values: '1x10'}
      - {series: 'streamfraud_obstacle{job="blip",cause="schema registry"}', values: '0 0 0 0 1 0'}
    alert_rule_test:
      - alertname: StreamfraudRegistryDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, job: bad}
            exp_annotations:
              summary: Records wait for the schema registry
              runbook: docs/alerts.md#streamfraudregistrydown

  - interval: 1m
    input_series:
      - {series: 'streamfraud_webhook_events_total{job="bad",processor="stripe",result="bad_signature"}', values: '0+5x60'}
      - {series: 'streamfraud_webhook_events_total{job="bad",processor="stripe",result="stored"}', values: '0x60'}
      - {series: 'streamfraud_decisions_total{job="bad"}', values: '0+5x60'}
      - {series: 'streamfraud_webhook_events_total{job="probed",processor="adyen",result="bad_login"}', values: '0+1x60'}
      - {series: 'streamfraud_webhook_events_total{job="probed",processor="adyen",result="stored"}', values: '0+50x60'}
      - {series: 'streamfraud_decisions_total{job="probed"}', values: '0+50x60'}
      - {series: 'streamfraud_webhook_events_total{job="idle",processor="adyen",result="stored"}', values: '0x60'}
      - {series: 'streamfraud_decisions_total{job="idle"}', values: '0x60'}
    alert_rule_test:
      - alertname: StreamfraudRefusingWebhooks
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, job: bad, processor: stripe}
            exp_annotations:
              summary: Over 10% of a processor's webhooks are not taken, so fraud reports are being missed
              runbook: docs/alerts.md#streamfraudrefusingwebhooks
      - alertname: StreamfraudNoWebhooks
        eval_time: 50m
        exp_alerts:
          - exp_labels: {severity: warning, job: bad, processor: stripe}
            exp_annotations:
              summary: Payments are decided, but their processor tells nothing of them
              runbook: docs/alerts.md#streamfraudnowebhooks

  - interval: 1m
    input_series:
      - {series: 'streamfraud_attacks_in_progress{job="attacked"}', values: '0x4 1x5'}
      - {series: 'streamfraud_attacks_in_progress{job="over"}', values: '1x3 0x6'}
    alert_rule_test:
      - alertname: StreamfraudAttack
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, job: attacked}
            exp_annotations:
              summary: A slice of traffic is under attack
              runbook: docs/alerts.md#streamfraudattack

  - interval: 1m
    input_series:
      - {series: 'streamfraud_console_index_stopped{job="stopped"}', values: '1x20'}
      - {series: 'streamfraud_console_index_stopped{job="well"}', values: '0x20'}
      - {series: 'streamfraud_console_index_stopped{job="gone"}', values: '0x5 stale'}
      - {series: 'streamfraud_console_index_behind_seconds{job="slow"}', values: '0+60x20'}
      - {series: 'streamfraud_console_index_behind_seconds{job="well"}', values: '0x15 0+60x4'}
    alert_rule_test:
      - alertname: StreamfraudConsoleBehind
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, job: stopped}
            exp_annotations:
              summary: The console's index has stopped or fallen behind
              runbook: docs/alerts.md#streamfraudconsolebehind
          - exp_labels: {severity: warning, job: slow}
            exp_annotations:
              summary: The console's index has stopped or fallen behind
              runbook: docs/alerts.md#streamfraudconsolebehind
      - alertname: StreamfraudConsoleDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, job: gone}
            exp_annotations:
              summary: The console does not answer scrapes
              runbook: docs/alerts.md#streamfraudconsoledown

  - name: pairs
    interval: 1m
    input_series:
      - {series: 'streamfraud_replication_role{job="paired", instance="a", role="primary"}', values: '1x20'}
      - {series: 'streamfraud_replication_in_sync{job="paired", instance="a"}', values: '1x20'}
      - {series: 'streamfraud_replication_role{job="paired", instance="b", role="standby"}', values: '1x20'}
      - {series: 'streamfraud_replication_in_sync{job="paired", instance="b"}', values: '1x20'}
      - {series: 'streamfraud_replication_role{job="alone", instance="a", role="primary"}', values: '1x20'}
      - {series: 'streamfraud_replication_in_sync{job="alone", instance="a"}', values: '0x20'}
      - {series: 'streamfraud_replication_role{job="orphan", instance="b", role="standby"}', values: '1x20'}
      - {series: 'streamfraud_replication_in_sync{job="orphan", instance="b"}', values: '0x20'}
      - {series: 'streamfraud_replication_role{job="split", instance="a", role="primary"}', values: '1x20'}
      - {series: 'streamfraud_replication_in_sync{job="split", instance="a"}', values: '0x20'}
      - {series: 'streamfraud_replication_role{job="split", instance="b", role="primary"}', values: '1x20'}
      - {series: 'streamfraud_replication_in_sync{job="split", instance="b"}', values: '0x20'}
      - {series: 'streamfraud_replication_role{job="single", instance="a", role="primary"}', values: '0x20'}
      - {series: 'streamfraud_replication_in_sync{job="single", instance="a"}', values: '0x20'}
      - {series: 'streamfraud_replication_config_differs{job="paired", instance="b"}', values: '1x20'}
      - {series: 'streamfraud_replication_config_differs{job="orphan", instance="b"}', values: '0x20'}
      - {series: 'streamfraud_ready{job="paired", instance="b"}', values: '0x20'}
    alert_rule_test:
      - {alertname: StreamfraudNotReady, eval_time: 20m, exp_alerts: []}
      - alertname: StreamfraudStandbyLost
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, job: alone}
            exp_annotations:
              summary: The primary has no standby in sync, so answers are on one disk
              runbook: docs/alerts.md#streamfraudstandbylost
          - exp_labels: {severity: warning, job: split}
            exp_annotations:
              summary: The primary has no standby in sync, so answers are on one disk
              runbook: docs/alerts.md#streamfraudstandbylost
      - alertname: StreamfraudNoPrimary
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, job: orphan}
            exp_annotations:
              summary: A standby runs, but no primary does
              runbook: docs/alerts.md#streamfraudnoprimary
      - alertname: StreamfraudTwoPrimaries
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, job: split}
            exp_annotations:
              summary: Both nodes of a pair act as the primary
              runbook: docs/alerts.md#streamfraudtwoprimaries
      - alertname: StreamfraudStandbyConfig
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, job: paired}
            exp_annotations:
              summary: The standby's config is not the primary's
              runbook: docs/alerts.md#streamfraudstandbyconfig
