# Page views from Kafka, one message a view:
#   {"timestamp": "2026-03-02T14:05:07Z", "page": "/checkout/pay", "status": 200}
source:
  type: kafka
  brokers: ${KAFKA_BROKERS:-localhost:9092}
  topic: pageviews
time: timestamp
timezone: Europe/Berlin
state: ./state
metrics: ${METRICS_ADDRESS:-}
derive:
  section: split_part(page, '/', 2)

console: {url: "${CONSOLE_URL:-}"}
monitors:
  # One incident for one event: of the whole site, or of the section or status that its `causes` name.
  - name: views
    every: 1m
    agg: count
    dimensions: [section, status]

sinks:
  - type: webhook
    url: ${ALERT_URL}
    secret: ${ALERT_SECRET}

  # To page for critical incidents only:
  # - {type: pagerduty, routing_key: "${PAGERDUTY_KEY}", severity: critical}
  # - {type: slack, url: "${SLACK_URL}"}
