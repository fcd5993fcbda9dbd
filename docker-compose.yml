# A playground: Postgres, Kafka and walpost, reachable from this machine only.
#
#   docker compose up --detach
#   docker compose exec postgres psql -U postgres -c "SELECT walpost.emit('order', '42', 'OrderPlaced', '{}')"
#   docker compose exec kafka /opt/kafka/bin/kafka-console-consumer.sh \
#     --bootstrap-server kafka:19092 --topic outbox.event.order --from-beginning
#   docker compose --profile monitoring up --detach   # adds Grafana at http://127.0.0.1:3000/d/walpost
#   docker compose --profile monitoring down --volumes
name: walpost

x-walpost: &walpost
  build: .
  read_only: true
  environment:
    WALPOST_DATABASE_URL: postgres://postgres:postgres@postgres/postgres
    WALPOST_BROKERS: kafka:19092

services:
  postgres:
    image: postgres:19-alpine
    command: [postgres, -c, wal_level=logical]
    environment:
      POSTGRES_PASSWORD: postgres
    ports: ["127.0.0.1:5432:5432"]
    healthcheck:
      # Over TCP: while the image initialises, a temporary server answers on the socket.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=postgres]
      interval: 2s
      retries: 30

  kafka:
    image: apache/kafka:4.4.0
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: INTERNAL
      KAFKA_LISTENERS: HOST://:9092,INTERNAL://:19092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,INTERNAL://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_NUM_PARTITIONS: 3
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
    ports: ["127.0.0.1:9092:9092"]
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:19092", --list]
      interval: 10s
      timeout: 20s
      retries: 12

  setup:
    <<: *walpost
    command: [setup, --create-table]
    depends_on:
      postgres: { condition: service_healthy }

  relay:
    <<: *walpost
    restart: on-failure:3
    stop_grace_period: 15s
    ports: ["127.0.0.1:9464:9464"]
    depends_on:
      setup: { condition: service_completed_successfully }
      kafka: { condition: service_healthy }
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9464/readyz"]
      interval: 5s
      retries: 12

  prometheus:
    profiles: [monitoring]
    image: prom/prometheus:v3.17.0
    volumes: ["./deploy/prometheus:/etc/prometheus:ro"]
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    profiles: [monitoring]
    image: grafana/grafana:13.3.1
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
    volumes:
      - ./deploy/grafana/datasource.yml:/etc/grafana/provisioning/datasources/walpost.yml:ro
      - ./deploy/grafana/provider.yml:/etc/grafana/provisioning/dashboards/walpost.yml:ro
      - ./deploy/grafana/walpost.json:/etc/grafana/dashboards/walpost.json:ro
    ports: ["127.0.0.1:3000:3000"]
    depends_on: [prometheus]
