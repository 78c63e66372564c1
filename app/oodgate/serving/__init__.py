"""Many callers sharing one gate: admission and batching. Nothing here knows HTTP."""
