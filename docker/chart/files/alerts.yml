# Example Prometheus alert rules. They expect the scrape job's name to contain "oodgate".

groups:
  - name: oodgate
    rules:
      - alert: OodgateDown
        expr: up{job=~".*oodgate.*"} == 0
        for: 2m
        annotations:
          summary: "{{ $labels.instance }} does not answer."

      - alert: OodgateAbsent
        expr: absent(oodgate_alpha)
        for: 5m
        annotations:
          summary: No gate is being scraped.

      - alert: OodgateDrift
        expr: max by (job, gate) (oodgate_drift_alarm) == 1
        for: 5m
        annotations:
          summary: More traffic is flagged than the calibration explains. See /drift.

      - alert: OodgateCalibrationNotLoaded
        expr: oodgate_calibration_load_failed == 1
        for: 2m
        annotations:
          summary: "{{ $labels.instance }} cannot load the active calibration. See /info."

      - alert: OodgateReplicasDisagree
        expr: count by (job, gate) (count by (job, gate, id) (oodgate_calibration_info)) > 1
        for: 5m
        annotations:
          summary: Replicas serve different calibrations.

      - alert: OodgateStoreDown
        expr: oodgate_store_up == 0
        for: 5m
        annotations:
          summary: "{{ $labels.instance }} cannot read or write its store. See /info."

      - alert: OodgateStoreLostData
        expr: increase(oodgate_calibration_restored_total[30m]) > 0
        annotations:
          summary: The store lost the active calibration. It is back, but other versions may be gone.

      - alert: OodgateRecordsDropped
        expr: increase(oodgate_records_total{outcome="dropped"}[10m]) > 0 or oodgate_records_up == 0
        annotations:
          summary: "{{ $labels.instance }} is dropping records. See /info."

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
            oodgate_sidecar_requests_total{reason=~"overloaded|deadline|gate-unavailable|model-failed|internal"}[5m]
          )) > 0
        for: 5m
        annotations:
          summary: "The gate is failing, and requests are {{ $labels.action }} unchecked."

      - alert: OodgateUpstreamFailing
        expr: |
          sum by (job) (rate(oodgate_requests_total{route="sidecar", status=~"502|504"}[5m]))
            / sum by (job) (rate(oodgate_requests_total{route="sidecar"}[5m])) > 0.01
        for: 5m
        annotations:
          summary: The classifier fails, or is silent, on over 1% of the sidecar's requests.

      - alert: OodgateSlow
        expr: |
          histogram_quantile(0.95,
            sum by (job, le) (rate(oodgate_stage_seconds_bucket{stage="queue"}[5m]))) > 1
        for: 10m
        annotations:
          summary: Images wait over a second for the models. Add replicas.
