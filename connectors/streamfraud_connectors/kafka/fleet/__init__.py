"""A fleet on Kafka: its topics, its workers and its learner."""
