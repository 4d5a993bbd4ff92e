# Run ./make-secrets once, then `docker compose up -d`. See docs/deployment.md.
name: runmeter

x-runmeter: &runmeter
  build:
    context: ..
    dockerfile: deploy/Dockerfile
    args: {EXTRA: server-core}
  restart: unless-stopped
  stop_grace_period: 30s
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  volumes:
    - ./runmeter.toml:/data/runmeter.toml:ro
  environment:
    RUNMETER_KAFKA: kafka:9092
    RUNMETER_CLICKHOUSE: http://runmeter:${WRITER_PASSWORD:?run ./make-secrets}@clickhouse:8123/runmeter
    RUNMETER_CLICKHOUSE_READER: http://runmeter_reader:${READER_PASSWORD:?run ./make-secrets}@clickhouse:8123/runmeter
    RUNMETER_SEND_TOKEN: ${SEND_TOKEN:?run ./make-secrets}
    RUNMETER_READ_TOKEN: ${READ_TOKEN:?run ./make-secrets}
    RUNMETER_ADMIN_TOKEN: ${ADMIN_TOKEN:?run ./make-secrets}
  depends_on: [kafka, clickhouse]  # runmeter waits for both to answer
  networks: [default, broker]

services:
  server:
    <<: *runmeter
    command: [serve, --host, 0.0.0.0]
    ports: ["${LISTEN_ON:-127.0.0.1}:8470:8470"]

  worker:
    <<: *runmeter
    command: [worker, --host, 0.0.0.0, --port, "8470"]
    deploy:
      replicas: 2

  # It has no passwords, so only the server and the workers can reach it.
  kafka:
    image: apache/kafka:4.4.0
    restart: unless-stopped
    networks: [broker]
    volumes: ["kafka:/var/lib/kafka/data"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_LOG_FLUSH_INTERVAL_MESSAGES: 1  # with no replica, only the disk can keep what is acknowledged
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1

  clickhouse:
    image: clickhouse/clickhouse-server:26.12
    restart: unless-stopped
    ulimits:
      nofile: 262144
    volumes:
      - clickhouse:/var/lib/clickhouse
      - ./clickhouse/users.xml:/etc/clickhouse-server/users.d/runmeter.xml:ro
    # With no CLICKHOUSE_PASSWORD, the image lets its `default` user in only from inside the container.
    environment:
      WRITER_PASSWORD: ${WRITER_PASSWORD:?run ./make-secrets}
      READER_PASSWORD: ${READER_PASSWORD:?run ./make-secrets}

  grafana:
    image: grafana/grafana:12.2.0
    restart: unless-stopped
    depends_on: [clickhouse]
    ports: ["${LISTEN_ON:-127.0.0.1}:3000:3000"]
    volumes:
      - grafana:/var/lib/grafana
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/dashboards:/var/lib/grafana/dashboards:ro
    environment:
      GF_PLUGINS_PREINSTALL_SYNC: grafana-clickhouse-datasource@4.20.0
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?run ./make-secrets}
      RUNMETER_CLICKHOUSE_HOST: clickhouse
      RUNMETER_READER_USER: runmeter_reader
      RUNMETER_READER_PASSWORD: ${READER_PASSWORD:?run ./make-secrets}

networks:
  broker:
    internal: true

volumes:
  kafka:
  clickhouse:
  grafana:
