groups:
  - name: msgode
    rules:
      - alert: MsgodeForgetting
        expr: |
          max by (job, mode) (
            msgode_mode_forgetting > 0.01
            and msgode_mode_forgetting > 0.25 * (msgode_mode_performance - msgode_mode_forgetting)
          )
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The error on the probes of mode {{ $labels.mode }} has risen by over a quarter.
          action: Find the mode that came when it rose, in the performance matrix, and merge or delete that one.

      - alert: MsgodeWorseThanBaseline
        expr: |
          sum by (job) (rate(msgode_squared_error_total{forecaster="forecast"}[30m]))
            > 1.1 * sum by (job) (rate(msgode_squared_error_total{forecaster="last_value"}[30m]))
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The forecasts are worse than repeating the last value.
          action: Look at a stream on the status page, and run msgode check for a wrong step, unit or mapping.

      - alert: MsgodeStreamWithoutMode
        expr: max by (job) (msgode_longest_without_mode_seconds) > 3600
        for: 10m
        labels: {severity: info}
        annotations:
          summary: A stream has run on the linear fallback for over an hour.
          action: Read its discarded events. With none, it is short of training.min_frames, or no trainer is running.

      - alert: MsgodeTrainingFailing
        expr: |
          sum by (job) (increase(msgode_training_outcomes_total{outcome="failed"}[1h])) > 0
            or sum by (job) (increase(msgode_trainer_failures_total[1h])) >= 3
        labels: {severity: warning}
        annotations:
          summary: Training has diverged, or its process keeps dying.
          action: Read the log. Give it more memory, or set training.device to cpu if the GPU is at fault.

      - alert: MsgodeLagGrowing
        expr: |
          sum by (job) (msgode_consumer_lag) > 10000
            and sum by (job) (msgode_consumer_lag) > sum by (job) (msgode_consumer_lag offset 10m)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Observations arrive faster than they are handled.
          action: Add replicas, up to one for each partition, or raise window.stride, or set streams.max_lag.

      - alert: MsgodeRejectionsHigh
        expr: |
          sum by (job) (rate(msgode_rejected_total[10m]))
            > 0.05 * (sum by (job) (rate(msgode_rejected_total[10m])) + sum by (job) (rate(msgode_observations_total[10m])))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over a twentieth of the input is rejected.
          action: Read the reasons in the rejected topic, or run msgode check.

      - alert: MsgodeNotReady
        expr: msgode_ready == 0 or up{job=~".*msgode.*"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is down, or cannot read or write."
          action: Read its log, which names the broker, topic or registry that it waits for.

      - alert: MsgodeModesUnsaved
        expr: msgode_modes_unsaved > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot write its modes to disk."
          action: Make room in its state_dir. It tries again by itself.
