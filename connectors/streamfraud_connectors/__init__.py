"""Adapters between the engine and the outside: Kafka, files, the workspace and Prometheus."""
