groups:
  - name: sublet
    rules:
      - alert: SubletNotPlanning
        expr: time() - max(sublet_last_cycle_timestamp_seconds) > 120 or absent(sublet_last_cycle_timestamp_seconds)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Sublet is down, stalled or not scraped. No job starts, and no notebook lends or is capped.
          description: Run `sublet doctor`.
      - alert: SubletPolicyUnreadable
        expr: sublet_policy_readable == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Sublet cannot read its policy. It keeps the last one until it restarts, and then starts nothing new.
          description: The operator's log names the setting.
      - alert: SubletApiErrors
        # 404, 409, 410 and refusals of users' pods are part of normal work.
        expr: sum(rate(sublet_api_errors_total{code=~"0|401|429|5xx"}[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The API server keeps failing or throttling Sublet's requests.
          description: Check the API server's health, and the operator's log.
      - alert: SubletSlowCycles
        expr: histogram_quantile(0.95, sum by (le) (rate(sublet_cycle_seconds_bucket[10m]))) > 5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Sublet's planning cycles take more than 5 seconds.
          description: Give the operator more CPU.
      - alert: SubletSavesFailing
        expr: sum by (reason) (increase(sublet_failed_saves_total{reason!="InUse"}[1h])) >= 3
        labels: {severity: warning}
        annotations:
          summary: "Notebooks keep their GPUs, because their variables cannot be saved: {{ $labels.reason }}."
          description: Nothing is lost. `sublet notebooks -A` names them and the cure.
      - alert: SubletNotebooksUnknown
        expr: sum(sublet_notebooks{phase="Unknown"}) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Sublet cannot tell whether some notebooks are in use, so they never lend.
          description: Run `sublet doctor`.
      - alert: SubletGpuMetricsDown
        expr: sublet_gpu_metrics_up == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Sublet gets no GPU metrics, so no notebook lends.
          description: "{{ $labels.problem }}."
      - alert: SubletLongWait
        expr: max(sublet_queue_longest_wait_seconds) > 24 * 3600
        labels: {severity: info}
        annotations:
          summary: A job has been queued for more than a day.
          description: "`sublet jobs -A` finds it, and `sublet why` says what would start it."
