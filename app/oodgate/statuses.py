"""The one table between errors and HTTP's problems. Server and client both read it."""

from oodgate import errors

STATUSES: dict[type[errors.OodgateError], tuple[int, str]] = {
    errors.UsageError: (400, "bad-request"),
    errors.ImageError: (400, "unreadable-image"),
    errors.NoCalibrationError: (404, "no-calibration"),
    errors.NoGateError: (404, "no-gate"),
    errors.NoRecordError: (404, "no-record"),
    errors.CalibrationError: (409, "calibration-unusable"),
    errors.ConflictError: (409, "conflict"),
    errors.RefusedError: (409, "refused"),
    errors.SlowClientError: (408, "slow-client"),
    errors.ImageTooLargeError: (413, "image-too-large"),
    errors.RequestTooLargeError: (413, "request-too-large"),
    errors.NotAnImageError: (415, "not-an-image"),
    errors.OverloadedError: (429, "overloaded"),
    errors.EngineError: (500, "model-failed"),
    errors.UpstreamError: (502, "upstream-failed"),
    errors.DeadlineError: (503, "deadline"),
    errors.GateUnavailableError: (503, "gate-unavailable"),
    errors.StoreError: (503, "store-unavailable"),
    errors.UpstreamTimeoutError: (504, "upstream-timeout"),
}
"""An error's status, and the last part of its `type`. Any other takes its nearest ancestor's."""
