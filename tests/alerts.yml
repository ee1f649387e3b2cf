# For `promtool test rules`. Topic a has every trouble; b is replaying its parents; c is well.
rule_files:
  - ../config/prometheus/alerts.yml
tests:
  - interval: 1m
    input_series:
      - {series: 'freshet_partition_lag_seconds{topic="a",partition="0"}', values: 1x20}
      - {series: 'freshet_partition_lag_seconds{topic="a",partition="1"}', values: 1+60x20}
      - {series: 'freshet_partition_lag_seconds{topic="c",partition="0"}', values: 1x20}
      - {series: 'freshet_partition_completeness_lag_seconds{topic="a",partition="0"}', values: 4000x20}
      - {series: 'freshet_partition_completeness_lag_seconds{topic="b",partition="0"}', values: 4000x20}
      - {series: 'freshet_parent_replay{topic="a"}', values: 0x20}
      - {series: 'freshet_parent_replay{topic="b"}', values: 1x20}
      - {series: 'freshet_topic_failed{topic="a"}', values: 1x20}
      - {series: 'freshet_topic_failed{topic="c"}', values: 0x20}
      - {series: 'freshet_jump_auto_paused{topic="a"}', values: 1x20}
      - {series: 'freshet_dead_letters_pending{topic="a"}', values: 1x20}
      - {series: 'freshet_jump_auto_paused{topic="c"}', values: 0x20}
      - {series: 'freshet_lost_offsets{topic="a"}', values: 7x20}
      - {series: 'freshet_lost_offsets{topic="c"}', values: 0x20}
      - {series: 'freshet_suspect_columns{topic="a"}', values: 1x20}
      - {series: 'freshet_suspect_columns{topic="c"}', values: 0x20}
      - {series: 'freshet_index_lag_seconds_count{topic="a"}', values: 0+60x10 600x10}
    alert_rule_test:
      - alertname: FreshetIndexLag
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: page, topic: a}
            exp_annotations: {summary: "Readers of a see rows that are over a minute old"}
      - alertname: FreshetCompletenessLag
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: ticket, topic: a}
            exp_annotations: {summary: "a lacks changes from over an hour ago"}
      - alertname: FreshetTopicFailed
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: page, topic: a}
            exp_annotations: {summary: "An error has stopped a; see freshet status"}
      - alertname: FreshetDeadLetters
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: ticket, topic: a}
            exp_annotations: {summary: "a has records that were not applied"}
      - alertname: FreshetAutoPaused
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: ticket, topic: a}
            exp_annotations: {summary: "a will not jump until it is rearmed"}
      - alertname: FreshetLostOffsets
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: page, topic: a}
            exp_annotations: {summary: "Kafka deleted records of a before they were read"}
      - alertname: FreshetSuspectColumns
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: ticket, topic: a}
            exp_annotations: {summary: "A table of a may differ from its source; see freshet status"}
      - {alertname: FreshetMetricsAbsent, eval_time: 10m, exp_alerts: []}
      - alertname: FreshetMetricsAbsent
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: page}
            exp_annotations: {summary: "No controller is sampling lag"}
  - interval: 1m
    input_series:
      - {series: 'freshet_transactions_blocked{topic="t"}', values: 1x40}
      - {series: 'freshet_transactions_inconsistency{topic="t",reason="lost"}', values: 1x40}
      - {series: 'freshet_transactions_inconsistency{topic="t",reason="snapshot"}', values: 1x10 0x30}
    alert_rule_test:
      - {alertname: FreshetTransactionBlocked, eval_time: 4m, exp_alerts: []}
      - alertname: FreshetTransactionBlocked
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: page, topic: t}
            exp_annotations: {summary: "The group of t waits for part of a transaction; see freshet status"}
      - alertname: FreshetNotConsistent
        eval_time: 31m
        exp_alerts:
          - exp_labels: {severity: ticket, topic: t, reason: lost}
            exp_annotations: {summary: "The group of t is not consistent: lost"}
  - interval: 1m
    input_series:
      - {series: 'freshet_search_lag_seconds_count{search="slow"}', values: 0+60x20}
      - {series: 'freshet_search_lag_seconds_sum{search="slow"}', values: 0+6000x20}
      - {series: 'freshet_search_lag_seconds_count{search="fresh"}', values: 0+60x20}
      - {series: 'freshet_search_lag_seconds_sum{search="fresh"}', values: 0+180x20}
      - {series: 'freshet_search_set_aside{search="fresh"}', values: 2x20}
    alert_rule_test:
      - alertname: FreshetSearchLag
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: page, search: slow}
            exp_annotations: {summary: "Searches of slow find documents that are over a minute old"}
      - alertname: FreshetSearchSetAside
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: ticket, search: fresh}
            exp_annotations: {summary: "fresh lacks documents that could not be sent; see freshet search list"}
