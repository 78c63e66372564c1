"""What a server counts and times, for Prometheus. docs/operations.md lists the metrics."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from oodgate.verdict import Verdict

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(name, text, labels, "oodgate", registry=registry)

        def gauge(name: str, text: str, *labels: str) -> Gauge:
            return Gauge(name, text, labels, "oodgate", registry=registry)

        def histogram(name: str, text: str, buckets: tuple[float, ...], *labels: str) -> Histogram:
            return Histogram(name, text, labels, "oodgate", registry=registry, buckets=buckets)

        self.requests = counter("requests", "Requests answered.", "route", "status")
        self.verdicts = counter("verdicts", "Images judged.", "verdict")
        self.active_models = counter("active_models", "Images that a model flagged.", "model")
        self.sidecar = counter(
            "sidecar_requests", "Requests to the sidecar.", "action", "verdict", "reason"
        )
        self.stages = histogram("stage_seconds", "Time in each stage.", _SECONDS, "stage")
        self.batch_size = histogram("batch_size", "Images in a run.", (1, 2, 4, 8, 16, 32, 64))
        self.queue_requests = gauge("queue_requests", "Requests that hold a place.")
        self.queue_bytes = gauge("queue_bytes", "Bytes of requests in memory.")
        self.models_up = gauge("models_up", "1 unless the models fail or hang.")
        self.queue_images = gauge("queue_images", "Decoded images waiting for the models.")
        self.calibration = gauge("calibration_info", "The calibration in use.", "id", "zoo")
        self.load_failed = gauge("calibration_load_failed", "1 if the active one cannot be loaded.")
        self.store_up = gauge("store_up", "1 if the store answers, and takes writes.")
        self.restored = counter("calibration_restored", "Times that a lost one was put back.")
        self.connections_closed = counter(
            "connections_closed", "Connections that held the server up.", "reason"
        )
        self.drift_alarm = gauge("drift_alarm", "1 if recent traffic does not fit.")
        self.drift_rate = gauge("drift_flagged_ratio", "The share of recent images flagged.")
        self.alpha = gauge("alpha", "The server's false-alarm budget.")
        self.records = counter("records", "Images to be recorded.", "outcome")
        self.records_pruned = counter("records_pruned", "Records deleted for their age or size.")
        self.records_up = gauge("records_up", "0 if records cannot be written.")
        self.records_up.set(1)
        self.candidate = counter("candidate_images", "Images drawn for the candidate.", "outcome")
        self.enforcing = gauge("enforcing", "1 if the mode is enforce, and 0 if it is shadow.")
        for outcome in ("written", "dropped"):
            self.records.labels(outcome)
        for verdict in ("id", "ood"):
            self.verdicts.labels(verdict)

    def count(self, verdict: Verdict) -> None:
        self.verdicts.labels(verdict.verdict).inc()
        for model in verdict.active_models:
            self.active_models.labels(model).inc()
