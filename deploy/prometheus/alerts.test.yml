# In each case the job `bad` must fire, once for all its replicas, and the job `good` must not.
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'msgode_mode_forgetting{job="bad", instance="a", mode="m-1"}', values: 0.05x90}
      - {series: 'msgode_mode_performance{job="bad", instance="a", mode="m-1"}', values: 0.1x90}
      - {series: 'msgode_mode_forgetting{job="bad", instance="b", mode="m-1"}', values: 0.05x90}
      - {series: 'msgode_mode_performance{job="bad", instance="b", mode="m-1"}', values: 0.1x90}
      - {series: 'msgode_mode_forgetting{job="good", instance="a", mode="m-1"}', values: 0.05x90}
      - {series: 'msgode_mode_performance{job="good", instance="a", mode="m-1"}', values: 0.9x90}
    alert_rule_test:
      - alertname: MsgodeForgetting
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: bad, mode: m-1, severity: warning}
            exp_annotations:
              summary: The error on the probes of mode m-1 has risen by over a quarter.
              action: Find the mode that came when it rose, in the performance matrix, and merge or delete that one.

  - interval: 1m
    input_series:
      - {series: 'msgode_squared_error_total{job="bad", instance="a", forecaster="forecast"}', values: 0+20x90}
      - {series: 'msgode_squared_error_total{job="bad", instance="a", forecaster="last_value"}', values: 0+10x90}
      - {series: 'msgode_squared_error_total{job="good", instance="a", forecaster="forecast"}', values: 0+2x90}
      - {series: 'msgode_squared_error_total{job="good", instance="a", forecaster="last_value"}', values: 0+1x90}
      - {series: 'msgode_squared_error_total{job="good", instance="b", forecaster="forecast"}', values: 0+1x90}
      - {series: 'msgode_squared_error_total{job="good", instance="b", forecaster="last_value"}', values: 0+10x90}
    alert_rule_test:
      - alertname: MsgodeWorseThanBaseline
        eval_time: 40m
        exp_alerts:
          - exp_labels: {job: bad, severity: warning}
            exp_annotations:
              summary: The forecasts are worse than repeating the last value.
              action: Look at a stream on the status page, and run msgode check for a wrong step, unit or mapping.

  - interval: 1m
    input_series:
      - {series: 'msgode_longest_without_mode_seconds{job="bad", instance="a"}', values: 0+60x90}
      - {series: 'msgode_longest_without_mode_seconds{job="bad", instance="b"}', values: 0x90}
      - {series: 'msgode_longest_without_mode_seconds{job="good", instance="a"}', values: 0+60x40 0x50}
    alert_rule_test:
      - alertname: MsgodeStreamWithoutMode
        eval_time: 75m
        exp_alerts:
          - exp_labels: {job: bad, severity: info}
            exp_annotations:
              summary: A stream has run on the linear fallback for over an hour.
              action: Read its discarded events. With none, it is short of training.min_frames, or no trainer is running.

  - interval: 1m
    input_series:
      - {series: 'msgode_training_outcomes_total{job="bad", instance="a", outcome="failed"}', values: 0x10 1x80}
      - {series: 'msgode_training_outcomes_total{job="good", instance="a", outcome="discarded"}', values: 0+1x90}
      - {series: 'msgode_trainer_failures_total{job="good", instance="a"}', values: 0x10 1x80}
    alert_rule_test:
      - alertname: MsgodeTrainingFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: bad, severity: warning}
            exp_annotations:
              summary: Training has diverged, or its process keeps dying.
              action: Read the log. Give it more memory, or set training.device to cpu if the GPU is at fault.

  - interval: 1m
    input_series:
      - {series: 'msgode_consumer_lag{job="bad", instance="a"}', values: 0+400x90}
      - {series: 'msgode_consumer_lag{job="bad", instance="b"}', values: 0+400x90}
      - {series: 'msgode_consumer_lag{job="good", instance="a"}', values: 900000-1000x90}
    alert_rule_test:
      - alertname: MsgodeLagGrowing
        eval_time: 40m
        exp_alerts:
          - exp_labels: {job: bad, severity: warning}
            exp_annotations:
              summary: Observations arrive faster than they are handled.
              action: Add replicas, up to one for each partition, or raise window.stride, or set streams.max_lag.

  - interval: 1m
    input_series:
      - {series: 'msgode_rejected_total{job="bad", instance="a", reason="late"}', values: 0+10x90}
      - {series: 'msgode_observations_total{job="bad", instance="a"}', values: 0x90}
      - {series: 'msgode_rejected_total{job="good", instance="a", reason="late"}', values: 0+10x90}
      - {series: 'msgode_observations_total{job="good", instance="b"}', values: 0+1000x90}
    alert_rule_test:
      - alertname: MsgodeRejectionsHigh
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: bad, severity: warning}
            exp_annotations:
              summary: Over a twentieth of the input is rejected.
              action: Read the reasons in the rejected topic, or run msgode check.

  - interval: 1m
    input_series:
      - {series: 'msgode_ready{job="bad", instance="a"}', values: 0x90}
      - {series: 'msgode_ready{job="good", instance="a"}', values: 1x7 0x2 1x80}
    alert_rule_test:
      - alertname: MsgodeNotReady
        eval_time: 10m
        exp_alerts:
          - exp_labels: {job: bad, instance: a, severity: critical}
            exp_annotations:
              summary: a is down, or cannot read or write.
              action: Read its log, which names the broker, topic or registry that it waits for.

  - interval: 1m
    input_series:
      - {series: 'msgode_modes_unsaved{job="bad", instance="a"}', values: 1x90}
      - {series: 'msgode_modes_unsaved{job="good", instance="a"}', values: 1x2 0x80}
    alert_rule_test:
      - alertname: MsgodeModesUnsaved
        eval_time: 10m
        exp_alerts:
          - exp_labels: {job: bad, instance: a, severity: warning}
            exp_annotations:
              summary: a cannot write its modes to disk.
              action: Make room in its state_dir. It tries again by itself.
