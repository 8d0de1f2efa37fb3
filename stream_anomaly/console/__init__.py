"""What `run` serves at its `metrics` address: the console's page and API, /metrics and /healthz."""
