"""Many callers sharing one gate: admission, batching, hot swap, drift. Nothing here knows HTTP."""
