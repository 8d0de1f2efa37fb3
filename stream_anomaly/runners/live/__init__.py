"""The service: a followed source, a state folder that survives a crash, and an outbox."""
