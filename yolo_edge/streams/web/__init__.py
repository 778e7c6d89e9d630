"""--serve: the live page, /healthz and /metrics."""
