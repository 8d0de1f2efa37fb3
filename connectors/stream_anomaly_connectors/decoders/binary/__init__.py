"""Avro and Protobuf. A kernel finds the wanted fields of a whole batch, and skips the others."""
