"""The seam over both Kafka clients, which the source and the sink share."""
