# Run infra/make-env.sh once, then `docker compose --profile gpu up`. See docs/deployment.md.
name: toolrail

x-service: &service
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: [no-new-privileges:true]

x-coordinator-image: &coordinator-image
  context: .
  dockerfile: infra/Dockerfile
  args: {EXTRA: coordinator}

x-database: &database
  TOOLRAIL_DATABASE_URL: postgresql://toolrail:${POSTGRES_PASSWORD:?run infra/make-env.sh}@postgres/toolrail

x-fleet: &fleet
  TOOLRAIL_REDIS_URL: redis://:${REDIS_PASSWORD:?run infra/make-env.sh}@redis:6379
  OTEL_EXPORTER_OTLP_ENDPOINT: http://collector:4318

# Plaintext stays on these networks and the host's loopback. docs/tls.md has the settings for TLS.
# Workers run users' code and the gateway faces browsers, so each reaches only what it needs.
networks:
  tools:
  backend:
  front:

volumes:
  postgres:
  models:
  prometheus:

services:
  postgres:
    <<: *service
    image: postgres:18
    user: postgres
    environment:
      POSTGRES_USER: toolrail
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run infra/make-env.sh}
    volumes: [postgres:/var/lib/postgresql]
    shm_size: 256mb
    networks: [backend]
    healthcheck:
      # By TCP: while the image sets up the database, it listens only on a Unix socket.
      test: [CMD, pg_isready, --host, postgres, --username, toolrail]
      interval: 5s
      start_period: 1m

  redis:
    <<: *service
    image: redis:8
    user: redis
    command: [redis-server, --save, "", --requirepass, "${REDIS_PASSWORD:?run infra/make-env.sh}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?run infra/make-env.sh}
    networks: [tools]
    healthcheck:
      test: [CMD, redis-cli, -e, ping]
      interval: 5s

  migrate:
    <<: *service
    restart: "no"
    build: *coordinator-image
    command: [toolrail, migrate]
    environment: *database
    networks: [backend]
    depends_on:
      postgres: {condition: service_healthy}

  coordinator:
    <<: *service
    build: *coordinator-image
    command: [toolrail, coordinator, --host, 0.0.0.0, --allow-plaintext]
    environment:
      <<: [*database, *fleet]
      TOOLRAIL_API_KEY: ${TOOLRAIL_API_KEY:?run infra/make-env.sh}
      TOOLRAIL_WORKER_KEY: ${TOOLRAIL_WORKER_KEY:?run infra/make-env.sh}
      TOOLRAIL_SECRET_KEY: ${TOOLRAIL_SECRET_KEY:?run infra/make-env.sh}
      TOOLRAIL_MODEL_URL: ${TOOLRAIL_MODEL_URL:-http://models:8000/v1}
      TOOLRAIL_MODEL_API_KEY: ${TOOLRAIL_MODEL_API_KEY:?run infra/make-env.sh}
      TOOLRAIL_MODEL: ${TOOLRAIL_MODEL:-}
      OTEL_METRIC_EXPORT_INTERVAL: 10000
    ports: ["${GRPC_HOST:-127.0.0.1}:50051:50051"]
    networks: [tools, backend, front]
    stop_grace_period: 45s # it drains for 30 s, then hands its sessions over
    depends_on:
      migrate: {condition: service_completed_successfully}
      redis: {condition: service_healthy}
      collector: {condition: service_started}
      models: {condition: service_healthy, required: false}
    healthcheck:
      # The port opens only once Postgres, Redis and the model have answered.
      test: [CMD, python, -c, "import socket; socket.create_connection(('127.0.0.1', 50051), 2)"]
      interval: 5s
      start_period: 1m

  # It needs no init process: it reaps what tools leave behind, and handles SIGTERM.
  worker:
    <<: *service
    build:
      context: .
      dockerfile: infra/Dockerfile
      args: {EXTRA: worker}
    command: [toolrail, worker, "${TOOLRAIL_APP:-toolrail_examples.order_support}"]
    environment:
      <<: *fleet
      TOOLRAIL_API_KEY: ${TOOLRAIL_WORKER_KEY:?run infra/make-env.sh}
      TOOLRAIL_ADDRESS: coordinator:50051
    networks: [tools]
    stop_grace_period: 45s # it drains for 30 s, then reports what it had to kill
    depends_on:
      coordinator: {condition: service_healthy}

  gateway:
    <<: *service
    build:
      context: .
      dockerfile: infra/Dockerfile
      args: {EXTRA: gateway}
    command: [toolrail, gateway, --host, 0.0.0.0, --allow-plaintext]
    environment:
      TOOLRAIL_ADDRESS: coordinator:50051
      TOOLRAIL_GATEWAY_SECRET: ${TOOLRAIL_GATEWAY_SECRET:?run infra/make-env.sh}
      TOOLRAIL_ALLOWED_HOSTS: ${TOOLRAIL_ALLOWED_HOSTS:-localhost}
      TOOLRAIL_TRACE_URL: http://127.0.0.1:16686/trace/{trace_id}
      OTEL_EXPORTER_OTLP_ENDPOINT: http://collector:4318
    ports: ["${HTTP_HOST:-127.0.0.1}:8080:8080"]
    networks: [front]
    stop_grace_period: 25s # it drains for 10 s
    depends_on:
      coordinator: {condition: service_healthy}
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8080/healthz')"]
      interval: 5s

  models:
    <<: *service
    profiles: [gpu]
    build:
      context: .
      dockerfile: infra/models.Dockerfile
    command: [toolrail, models, --host, 0.0.0.0, --allow-plaintext]
    environment:
      TOOLRAIL_MODEL_API_KEY: ${TOOLRAIL_MODEL_API_KEY:?run infra/make-env.sh}
      TOOLRAIL_MODEL: ${TOOLRAIL_MODEL:-Qwen/Qwen3.8-27B-FP8}
      TOOLRAIL_TOOL_CALL_PARSER: ${TOOLRAIL_TOOL_CALL_PARSER:-qwen3_coder}
      TOOLRAIL_REASONING_PARSER: ${TOOLRAIL_REASONING_PARSER-qwen3}
      TOOLRAIL_TENSOR_PARALLEL: ${TOOLRAIL_TENSOR_PARALLEL:-}
      TOOLRAIL_MIN_REPLICAS: ${TOOLRAIL_MIN_REPLICAS:-}
      TOOLRAIL_MAX_REPLICAS: ${TOOLRAIL_MAX_REPLICAS:-}
      TOOLRAIL_ENGINE_ARGS: ${TOOLRAIL_ENGINE_ARGS:-}
      HF_TOKEN:
      OTEL_EXPORTER_OTLP_ENDPOINT: http://collector:4318
    init: true # a replica that dies leaves its engine's processes for PID 1 to reap
    volumes: [models:/home/toolrail/.cache]
    shm_size: 16gb
    networks: [backend]
    stop_grace_period: 135s # a replica drains for 120 s
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu]}]
    healthcheck:
      # The key goes by a pipe, because any user of the machine can read curl's command line.
      test:
        - CMD-SHELL
        - >-
          echo "Authorization: Bearer $$TOOLRAIL_MODEL_API_KEY"
          | curl -fsS -H @- http://127.0.0.1:8000/v1/models
      interval: 15s
      start_period: 30m # the first start downloads the weights

  collector:
    <<: *service
    image: otel/opentelemetry-collector:0.152.0
    user: "10001"
    command: [--config=/etc/otelcol/config.yaml]
    volumes: [./infra/collector.yml:/etc/otelcol/config.yaml:ro]
    networks: [tools, backend, front]

  jaeger:
    <<: *service
    image: jaegertracing/jaeger:2.19.0
    user: "10001"
    ports: [127.0.0.1:16686:16686]
    networks: [backend]

  prometheus:
    <<: *service
    image: prom/prometheus:v3.5.3
    user: nobody
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --web.user-assets=/etc/prometheus/dashboard # served at /user/
    volumes:
      - ./infra/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./infra/dashboard:/etc/prometheus/dashboard:ro
      - prometheus:/prometheus
    ports: [127.0.0.1:9090:9090]
    networks: [backend]
