# Example Prometheus alert rules.

groups:
  - name: oodgate
    rules:
      - alert: OodgateDrift
        expr: max by (job) (oodgate_drift_alarm) == 1
        for: 5m
        annotations:
          summary: More traffic is flagged than the calibration explains. See /drift.

      - alert: OodgateCalibrationNotLoaded
        expr: oodgate_calibration_load_failed == 1
        for: 2m
        annotations:
          summary: "{{ $labels.instance }} cannot load the active calibration. See /info."

      - alert: OodgateReplicasDisagree
        expr: count by (job) (count by (job, id) (oodgate_calibration_info)) > 1
        for: 5m
        annotations:
          summary: Replicas serve different calibrations.

      - alert: OodgateStoreDown
        expr: oodgate_store_up == 0
        for: 5m
        annotations:
          summary: "{{ $labels.instance }} is serving without its store."

      - alert: OodgateModelsDown
        expr: oodgate_models_up == 0
        for: 1m
        annotations:
          summary: "The models of {{ $labels.instance }} fail or hang. See /readyz."

      - alert: OodgateFailing
        expr: |
          sum by (job) (rate(oodgate_requests_total{route=~"/detect.*", status=~"429|5.."}[5m]))
            / sum by (job) (rate(oodgate_requests_total{route=~"/detect.*"}[5m])) > 0.01
        for: 5m
        annotations:
          summary: Over 1% of detection requests are refused for overload, or fail.

      - alert: OodgateSidecarNotChecking
        expr: |
          sum by (job, action) (rate(
            oodgate_sidecar_requests_total{reason=~"overloaded|deadline|model-failed|internal"}[5m]
          )) > 0
        for: 5m
        annotations:
          summary: "The gate is failing, and requests are {{ $labels.action }} unchecked."

      - alert: OodgateSlow
        expr: |
          histogram_quantile(0.95,
            sum by (job, le) (rate(oodgate_stage_seconds_bucket{stage="queue"}[5m]))) > 1
        for: 10m
        annotations:
          summary: Images wait over a second for the models. Add replicas.
