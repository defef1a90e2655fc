# The trial stack as a fleet: docker compose -f deploy/compose.fleet.yaml up --build
# Add --scale worker=N for another number of workers.
name: streamfraud-fleet

x-member: &member
  extends: {file: compose.yaml, service: feed}
  environment:
    STREAMFRAUD_SECRET: ${STREAMFRAUD_SECRET:-simulated-cards-only}
  healthcheck:
    disable: false
  stop_grace_period: 2m
  volumes:
    - workspace:/var/lib/streamfraud
  depends_on:
    topics:
      condition: service_completed_successfully

services:
  topics:
    <<: *member
    command: [topics, --config, /etc/streamfraud/config.toml]
    depends_on: {kafka: {condition: service_healthy}}
    restart: on-failure

  learner:
    <<: *member
    command: [run, --role, learner, --config, /etc/streamfraud/config.toml]

  worker:
    <<: *member
    command: [run, --role, worker, --config, /etc/streamfraud/config.toml]
    deploy:
      replicas: 3
    volumes:
      - /var/lib/streamfraud  # In place of the workspace. It holds only compiled kernels.

  kafka:
    extends: {file: compose.yaml, service: kafka}

  feed:
    extends: {file: compose.yaml, service: feed}

  prometheus:
    extends: {file: compose.yaml, service: prometheus}
    volumes:
      - ./prometheus/prometheus.fleet.yml:/etc/prometheus/prometheus.yml:ro

  grafana:
    extends: {file: compose.yaml, service: grafana}

volumes:
  kafka:
  prometheus:
  workspace:
