# docker compose up                    a gate for three surfaces, in front of their classifier
# IMAGES=./photos docker compose up    a gate for your own images
# docker compose --profile records up    either, with records in PostgreSQL
#
# The API is at http://localhost:8000, and the gated classifier at http://localhost:8080/predict.

name: oodgate

services:
  gate:
    build: { context: ., target: cpu }
    # Compose tells a service nothing of the profiles, so it looks whether the database is there.
    entrypoint:
      - sh
      - -c
      - getent hosts oodgate-records >/dev/null && export OODGATE_RECORD="$$RECORDS"; exec oodgate "$$@"
      - oodgate
    command: serve ${IMAGES:+--no-demo --reference /images}
    environment:
      OODGATE_DEMO: "true"
      # Each folder has its own prefix, so that changing IMAGES calibrates anew.
      OODGATE_REDIS_PREFIX: oodgate:${IMAGES:-demo}
      RECORDS: postgresql://oodgate:oodgate@oodgate-records:5432/oodgate
      OODGATE_ADMIN_KEY: ${OODGATE_ADMIN_KEY:-}
      OODGATE_STORE: redis://redis:6379/0
      OODGATE_UPSTREAM: http://classifier:9000
      OODGATE_PROXY_PORT: "8080"
    ports:
      - 127.0.0.1:8000:8000
      - 127.0.0.1:8080:8080
    volumes:
      - gate:/data
      - type: bind
        source: ${IMAGES:-./docker}  # the demo reads nothing here, but a bind needs a source
        target: /images
        read_only: true
    depends_on:
      redis: { condition: service_healthy }
      classifier: { condition: service_healthy }
      postgres: { condition: service_healthy, required: false }
    stop_grace_period: 2m

  classifier:
    build: { context: ., target: cpu }
    entrypoint: python /opt/classifier.py --host 0.0.0.0 --port 9000
    environment:
      OODGATE_PORT: "9000"  # for the image's health check

  redis:
    image: redis:8.10-alpine
    command: redis-server --port 6379 --appendonly yes --appendfsync always
    volumes:
      - redis:/data
    healthcheck:
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]
      interval: 2s
      retries: 30

  postgres:
    profiles: [records]
    image: postgres:17-alpine
    networks:
      default: { aliases: [oodgate-records] }
    environment:  # it has no published port, so only the other services can reach it
      POSTGRES_USER: oodgate
      POSTGRES_PASSWORD: oodgate
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=oodgate]
      interval: 2s
      retries: 30

volumes:
  gate:
  postgres:
  redis:
