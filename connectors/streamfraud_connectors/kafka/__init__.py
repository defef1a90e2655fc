"""The daemon's stream on Apache Kafka, and the commands that feed and check it."""
