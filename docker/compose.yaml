# Generated page views, through Kafka and the detector, to a webhook that prints them. From the project's root:
#   export ALERT_SECRET=whsec_$(openssl rand -base64 32)
#   docker compose -f docker/compose.yaml up --build
# For a link to the console:
#   docker compose -f docker/compose.yaml exec detector stream-anomaly console /etc/stream-anomaly/config.yaml
name: stream-anomaly

x-image: &image
  build: {context: .., dockerfile: docker/Dockerfile}
  init: true

x-secret: &secret
  ALERT_SECRET: ${ALERT_SECRET:?set it to whsec_ and the output of openssl rand -base64 32}

x-after-kafka: &after-kafka
  depends_on:
    kafka: {condition: service_healthy}

services:
  kafka:
    image: apache/kafka:4.1.0
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_NUM_PARTITIONS: 4
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, "kafka:9092"]
      interval: 10s
      timeout: 20s
      retries: 12

  traffic:
    <<: [*image, *after-kafka]
    entrypoint: [python, /demo/traffic.py]
    command: ["kafka:9092"]
    healthcheck: {test: [CMD, test, -e, /tmp/history-sent], interval: 2s, start_period: 5m}
    volumes: ["./traffic.py:/demo/traffic.py:ro"]

  detector:
    <<: *image
    depends_on:
      traffic: {condition: service_healthy}
    restart: unless-stopped
    stop_grace_period: 1m
    environment:
      <<: *secret
      KAFKA_BROKERS: kafka:9092
      ALERT_URL: http://receiver:8000
      METRICS_ADDRESS: 0.0.0.0:9464
      CONSOLE_URL: http://localhost:9464
    ports: ["127.0.0.1:9464:9464"]
    volumes:
      - ../configs/pageviews.yaml:/etc/stream-anomaly/config.yaml:ro
      - state:/data

  receiver:
    <<: *image
    entrypoint: [python, /demo/receiver.py]
    command: ["0.0.0.0:8000"]
    environment: *secret
    healthcheck: {disable: true}
    volumes: ["./receiver.py:/demo/receiver.py:ro"]

volumes:
  state:
