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

monitors:
  - name: site
    every: 1m
    agg: count
    alert: {direction: down}

  # When the whole site is down, `site` alone says so. Waiting for a second odd minute
  # keeps a section from firing first, where the outage begins late in a minute.
  - name: views
    key: [section]
    every: 1m
    agg: count
    alert: {min_deviation: 20, muted_by: site, fire_after: 2}

sinks:
  - type: webhook
    url: ${ALERT_URL}
    secret: ${ALERT_SECRET}

  # To page for the site only:
  # - {type: pagerduty, routing_key: "${PAGERDUTY_KEY}", monitors: [site]}
  # - {type: slack, url: "${SLACK_URL}"}
