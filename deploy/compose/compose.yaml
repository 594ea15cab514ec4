# Everything on one machine, to try it out. Ports are published on loopback alone, and nothing asks for a login.
x-msgode: &msgode
  build: {context: ../.., dockerfile: deploy/Dockerfile}
  restart: unless-stopped
  stop_grace_period: 30s
  depends_on:
    kafka: {condition: service_healthy}

services:
  kafka:
    image: apache/kafka:4.3.1
    restart: unless-stopped
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    environment:
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: HOST://:9092,INSIDE://:19092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://localhost:9092,INSIDE://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,INSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_LOG_RETENTION_HOURS: "6"
      KAFKA_NUM_PARTITIONS: "4"
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, "localhost:9092"]
      interval: 10s
      timeout: 20s
      retries: 12

  daemon:
    <<: *msgode
    ports: ["127.0.0.1:9464:9464"]
    volumes: ["./config.yaml:/etc/msgode/config.yaml:ro", "state:/var/lib/msgode"]

  simulator:
    <<: *msgode
    command: [msgode, simulate, --config, /etc/msgode/config.yaml]
    volumes: ["./config.yaml:/etc/msgode/config.yaml:ro"]
    healthcheck: {disable: true}

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["../prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]

  grafana:
    image: grafana/grafana:12.3.0
    restart: unless-stopped
    ports: ["127.0.0.1:3000:3000"]
    volumes: ["../grafana/provisioning:/etc/grafana/provisioning:ro", "../grafana/dashboards:/etc/grafana/dashboards:ro"]
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/modes.json

volumes:
  kafka: {}
  prometheus: {}
  state: {}
