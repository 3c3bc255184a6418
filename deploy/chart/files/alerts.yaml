# A Prometheus rule file, which prometheusRule.enabled installs. docs/metrics.md says what to do about each alert.
groups:
  - name: pilotlight-losing-data
    rules:
      - alert: PilotlightDown
        expr: up{job=~".*pilotlight.*"} == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} does not answer'
      - alert: PilotlightNotSampling
        expr: time() - pilotlight_agent_last_interval_timestamp_seconds > 600
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: 'The agent {{ $labels.instance }} has stopped sampling'
      - alert: PilotlightCannotSeeContainers
        expr: pilotlight_agent_discovery_connected == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: 'The agent {{ $labels.instance }} cannot reach its container runtime, and misses new containers'
      - alert: PilotlightCannotSend
        expr: pilotlight_agent_uplink_connected == 0 or pilotlight_agent_uplink_spool_batches > 30
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: 'Profiles wait in the spool of {{ $labels.instance }}'
      - alert: PilotlightDroppingBatches
        expr: increase(pilotlight_agent_uplink_dropped_batches_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} has lost profiles for good ({{ $labels.reason }})'
      - alert: PilotlightLosingSamples
        expr: |
          sum without (reason) (rate(pilotlight_agent_lost_samples_total[15m]))
            > 0.05 * rate(pilotlight_agent_samples_total[15m])
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} loses more than one sample in twenty'
      - alert: PilotlightRefusingSeries
        expr: increase(pilotlight_collector_refused_slices_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: 'A workload or a source is at its limit of series'
  - name: pilotlight-store
    rules:
      - alert: PilotlightCannotStore
        expr: rate(pilotlight_collector_batches_total{outcome="failed"}[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: 'The collector {{ $labels.instance }} cannot store profiles'
      - alert: PilotlightOverloaded
        expr: rate(pilotlight_collector_overloads_total[5m]) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: 'The collector {{ $labels.instance }} turns senders away for lack of memory'
      - alert: PilotlightCompactionBehind
        expr: |
          pilotlight_collector_compaction_lag_seconds > 600
            and deriv(pilotlight_collector_compaction_lag_seconds[30m]) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: 'Data comes faster than it is compacted'
      - alert: PilotlightDamagedData
        expr: |
          increase(pilotlight_collector_unreadable_blocks_total[1h]) > 0
            or increase(pilotlight_collector_compaction_failures_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: 'Stored data cannot be read or compacted'
      - alert: PilotlightNotDeleting
        expr: |
          increase(pilotlight_collector_retention_failures_total[1h]) > 0
            or pilotlight_collector_undecided_bounds > 0
            or pilotlight_collector_orphan_objects > 0
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: 'The store may outgrow its volume'
      - alert: PilotlightCannotReload
        expr: pilotlight_collector_reload_failing == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: 'The changed {{ $labels.files }} of {{ $labels.instance }} cannot be used'
  - name: pilotlight-findings
    rules:
      - alert: RolloutGotSlower
        expr: max by (namespace, workload, container, type, function) (pilotlight_collector_regression_points) > 5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.function }} grew by {{ printf "%.1f" $value }} points in a rollout of {{ $labels.namespace }}/{{ $labels.workload }}'
      - alert: WatchOverThreshold
        expr: |
          max by (watch, group) (pilotlight_collector_watch_cores)
            > on (watch) group_left () max by (watch) (pilotlight_collector_watch_alert_over_cores)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.watch }} uses {{ printf "%.2f" $value }} cores{{ with $labels.group }} in {{ . }}{{ end }}'
      - alert: WatchNotKnown
        expr: |
          max by (watch, state) (pilotlight_collector_watch_state{state!="ok"})
            unless on (watch) pilotlight_collector_watch_state{state="ok"}
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: 'The cores of {{ $labels.watch }} are not fully known ({{ $labels.state }})'
