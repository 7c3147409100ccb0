# docker compose up --build
#
# The proxy is on 127.0.0.1:8787, its status page on :8788, Prometheus on :9090 and Grafana on :3000.
# Every port is published on loopback only. Grafana shows the boards to anyone there, and has no admin account.
# PostgreSQL holds the ledger, and publishes no port. To choose its password, set POSTGRES_PASSWORD to letters and digits
# before the first start.
name: warmfront

services:
  warmfront:
    build: .
    restart: unless-stopped
    stop_grace_period: 630s # open streams get ten minutes to finish
    environment:
      WARMFRONT_LEDGER: postgres://warmfront:${POSTGRES_PASSWORD:-warmfront}@postgres:5432/warmfront
    depends_on:
      postgres:
        condition: service_healthy
    ports:
      - 127.0.0.1:8787:8787
      - 127.0.0.1:8788:8788
    volumes:
      - state:/var/lib/warmfront

  postgres:
    image: postgres:15-bookworm
    restart: unless-stopped
    environment:
      POSTGRES_USER: warmfront
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-warmfront}
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, warmfront]
      interval: 2s
      retries: 30
    volumes:
      - ledger:/var/lib/postgresql/data

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    ports:
      - 127.0.0.1:9090:9090
    volumes:
      - ./config/prometheus:/etc/prometheus:ro
      - metrics:/prometheus

  grafana:
    image: grafana/grafana:11.6.0
    restart: unless-stopped
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/cache-and-cost.json
    ports:
      - 127.0.0.1:3000:3000
    volumes:
      - ./config/grafana/provisioning:/etc/grafana/provisioning:ro
      - ./config/grafana/dashboards:/etc/grafana/dashboards:ro

volumes:
  state:
  ledger:
  metrics:
