# docs/operations.md says what to do about each. Set the two lag thresholds to what your readers need.
groups:
  - name: freshet
    rules:
      - alert: FreshetIndexLag
        expr: max by (topic) (freshet_partition_lag_seconds) > 60
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "Readers of {{ $labels.topic }} see rows that are over a minute old"
      - alert: FreshetCompletenessLag
        expr: >-
          max by (topic) (freshet_partition_completeness_lag_seconds) > 3600
          unless max by (topic) (freshet_parent_replay) == 1
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.topic }} lacks changes from over an hour ago"
      - alert: FreshetTopicFailed
        expr: max by (topic) (freshet_topic_failed) == 1
        labels: {severity: page}
        annotations:
          summary: "An error has stopped {{ $labels.topic }}; see freshet status"
      - alert: FreshetDeadLetters
        expr: max by (topic) (freshet_dead_letters_pending) > 0
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.topic }} has records that were not applied"
      - alert: FreshetAutoPaused
        expr: max by (topic) (freshet_jump_auto_paused) == 1
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.topic }} will not jump until it is rearmed"
      - alert: FreshetLostOffsets
        expr: max by (topic) (freshet_lost_offsets) > 0
        labels: {severity: page}
        annotations:
          summary: "Kafka deleted records of {{ $labels.topic }} before they were read"
      - alert: FreshetSuspectColumns
        expr: max by (topic) (freshet_suspect_columns) > 0
        labels: {severity: ticket}
        annotations:
          summary: "A table of {{ $labels.topic }} may differ from its source; see freshet status"
      - alert: FreshetTransactionBlocked
        expr: max by (topic) (freshet_transactions_blocked) == 1
        for: 5m
        labels: {severity: page}
        annotations:
          summary: "The group of {{ $labels.topic }} waits for part of a transaction; see freshet status"
      - alert: FreshetNotConsistent
        expr: max by (topic, reason) (freshet_transactions_inconsistency) == 1
        for: 30m
        labels: {severity: ticket}
        annotations:
          summary: "The group of {{ $labels.topic }} is not consistent: {{ $labels.reason }}"
      - alert: FreshetSearchLag
        expr: >-
          max by (search) (rate(freshet_search_lag_seconds_sum[3m]) / rate(freshet_search_lag_seconds_count[3m])) > 60
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "Searches of {{ $labels.search }} find documents that are over a minute old"
      - alert: FreshetSearchSetAside
        expr: max by (search) (freshet_search_set_aside) > 0
        for: 2m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.search }} lacks documents that could not be sent; see freshet search list"
      - alert: FreshetReloadFailed
        expr: max(freshet_reload_failed) == 1
        labels: {severity: ticket}
        annotations:
          summary: "A controller does not run what its files say; see freshet status"
      # A count that stands still catches a dead controller behind a Collector too.
      - alert: FreshetMetricsAbsent
        expr: absent(rate(freshet_index_lag_seconds_count[3m]) > 0)
        for: 1m
        labels: {severity: page}
        annotations:
          summary: "No controller is sampling lag"
