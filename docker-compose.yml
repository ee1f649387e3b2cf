# A trial stack on loopback: PostgreSQL -> Debezium -> Kafka -> Freshet -> PostgreSQL, watched through
# the Collector, Prometheus and Grafana. The passwords are for a trial only.
name: freshet

services:
  kafka:
    image: apache/kafka:4.1.0
    ports: ["127.0.0.1:9092:9092"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: HOST://:9092,INTERNAL://:19092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://localhost:9092,INTERNAL://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INTERNAL
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1

  postgres:
    image: postgres:17.5
    command: [postgres, -c, wal_level=logical]
    ports: ["127.0.0.1:5432:5432"]
    environment: {POSTGRES_USER: freshet, POSTGRES_PASSWORD: freshet, POSTGRES_DB: shop}
    volumes: ["./config/compose/shop.sql:/docker-entrypoint-initdb.d/shop.sql:ro"]
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, freshet]
      interval: 2s
      retries: 30

  debezium:
    image: quay.io/debezium/connect:3.3.1.Final
    depends_on: [kafka]
    ports: ["127.0.0.1:8083:8083"]
    environment:
      BOOTSTRAP_SERVERS: kafka:19092
      GROUP_ID: debezium
      CONFIG_STORAGE_TOPIC: debezium.configs
      OFFSET_STORAGE_TOPIC: debezium.offsets
      STATUS_STORAGE_TOPIC: debezium.statuses

  connector:
    image: curlimages/curl:8.14.1
    depends_on:
      debezium: {condition: service_started}
      postgres: {condition: service_healthy}
    volumes: ["./config/compose/connector.json:/connector.json:ro"]
    command: >-
      --fail --retry 60 --retry-delay 2 --retry-all-errors -X PUT --json @/connector.json
      http://debezium:8083/connectors/shop/config

  freshet:
    build: .
    depends_on:
      kafka: {condition: service_started}
      postgres: {condition: service_healthy}
    ports: ["127.0.0.1:9464:9464"]
    stop_grace_period: 15s
    volumes: ["./config/example:/etc/freshet:ro"]
    environment:
      OTEL_EXPORTER_OTLP_ENDPOINT: http://collector:4318
      OTEL_METRIC_EXPORT_INTERVAL: 5000
    command: >-
      run --config /etc/freshet -X http.listen=0.0.0.0:9464 -X stream.kafka.broker.list=kafka:19092
      -X index.url=postgres://freshet:freshet@postgres/replica

  # Only with `--profile search`. docs/search.md says what to give Freshet.
  search:
    profiles: [search]
    image: opensearchproject/opensearch:3.5.0
    ports: ["127.0.0.1:9200:9200"]
    environment:
      discovery.type: single-node
      DISABLE_SECURITY_PLUGIN: "true"
      DISABLE_INSTALL_DEMO_CONFIG: "true"
      OPENSEARCH_JAVA_OPTS: -Xms512m -Xmx512m

  collector:
    image: otel/opentelemetry-collector-contrib:0.135.0
    volumes: ["./config/collector.yaml:/etc/otelcol-contrib/config.yaml:ro"]

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./config/prometheus:/etc/prometheus:ro"]

  grafana:
    image: grafana/grafana:12.1.0
    ports: ["127.0.0.1:3000:3000"]
    environment: {GF_AUTH_ANONYMOUS_ENABLED: "true"}
    volumes:
      - ./config/grafana/datasources.yaml:/etc/grafana/provisioning/datasources/freshet.yaml:ro
      - ./config/grafana/dashboards.yaml:/etc/grafana/provisioning/dashboards/freshet.yaml:ro
      - ./config/grafana/dashboard.json:/var/lib/grafana/dashboards/freshet.json:ro
