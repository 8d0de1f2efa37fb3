# Server metrics from a growing file, one row a host and minute:
#   time,host,cpu,memory,latency_ms
#   2026-03-02T14:05:00Z,web-1,31.5,62.0,120
source:
  type: file
  path: ${METRICS_FILE:-metrics.csv}
  follow: true
time: time
state: ./state

monitors:
  # One incident for a host whose figures don't fit together, or that stops reporting.
  - name: hosts
    key: [host]
    value: [cpu, memory, latency_ms]
    detector: {type: mahalanobis}
    alert: {fire_after: 2, no_data: 10m}

  - name: latency
    key: [host]
    value: [latency_ms]
    alert: {direction: up, min_relative_deviation: 0.5, no_data: false}

sinks:
  - type: stdout

  - type: alertmanager
    url: ${ALERTMANAGER_URL:-http://localhost:9093}
