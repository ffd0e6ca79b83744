# Prefect, a Dask cluster and texstore on one machine. See docs/deploy.md.
name: texstore

# No `image`: builds that write one tag at once can fail. Each service gets its own, and they share all layers.
x-common: &common
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-photos: &photos
  type: bind
  source: ${PHOTOS:?Set PHOTOS to the folder of photos}
  target: /photos
  read_only: true

# Whoever joins a Dask cluster can run code in it, and on Linux every account can reach a container's address.
x-tls: &tls
  DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION: "True"
  DASK_DISTRIBUTED__COMM__TLS__CA_FILE: &key /keys/dask.pem
  DASK_DISTRIBUTED__COMM__TLS__SCHEDULER__CERT: *key
  DASK_DISTRIBUTED__COMM__TLS__WORKER__CERT: *key
  DASK_DISTRIBUTED__COMM__TLS__CLIENT__CERT: *key

services:
  # Makes the cluster's key and certificate, once.
  keys:
    <<: *common
    restart: "no"
    command:
      - sh
      - -c
      - >-
        cd /keys && umask 077 && test -s dask.pem || {
        openssl req -x509 -newkey rsa:2048 -nodes -days 36500 -subj /CN=texstore -keyout - > new.pem
        && mv new.pem dask.pem; }
    volumes: ["keys:/keys"]

  prefect:
    <<: *common
    command: [prefect, server, start, --host, 0.0.0.0, --port, "4200"]
    environment:
      PREFECT_HOME: /data
      PREFECT_UI_STATIC_DIRECTORY: /data/ui
      PREFECT_SERVER_UI_API_URL: /api
      PREFECT_SERVER_API_AUTH_STRING: texstore:${PREFECT_PASSWORD:?Set PREFECT_PASSWORD to a long secret}
      PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS: http://127.0.0.1:4200
      PREFECT_SERVER_SERVICES_DB_VACUUM_ENABLED: events,flow_runs
    volumes: ["prefect:/data"]
    ports: ["127.0.0.1:4200:4200"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:4200/api/health')"]
      interval: 10s
      start_period: 3m

  scheduler:
    <<: *common
    command: [dask, scheduler, --protocol, tls, --host, 0.0.0.0, --port, "8786", --dashboard-address, "127.0.0.1:8787"]
    environment:
      <<: *tls
      # texstore itself retries a batch that kills its worker, and splits it to find the photo.
      DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES: "0"
    volumes: ["keys:/keys:ro"]
    depends_on:
      keys: { condition: service_completed_successfully }

  worker:
    <<: *common
    command: [dask, worker, "tls://scheduler:8786", --nthreads, "1", --memory-limit, "0", --dashboard-address, "127.0.0.1:0"]
    environment: *tls
    volumes: [*photos, "store:/data", "keys:/keys:ro"]
    depends_on: [scheduler]
    deploy:
      replicas: ${WORKERS:-2}

  texstore:
    <<: *common
    command: [texstore, serve, /etc/texstore/archive.toml, --host, 0.0.0.0, --port, "8000"]
    environment:
      <<: *tls
      TEXSTORE_TOKEN: ${TEXSTORE_TOKEN:?Set TEXSTORE_TOKEN to a long secret}
      PREFECT_API_URL: http://prefect:4200/api
      PREFECT_API_AUTH_STRING: texstore:${PREFECT_PASSWORD}
    volumes: [*photos, "store:/data", "keys:/keys:ro", "./archive.toml:/etc/texstore/archive.toml:ro"]
    ports: ["127.0.0.1:8000:8000"]
    stop_grace_period: 30s
    depends_on:
      prefect: { condition: service_healthy }
      worker: { condition: service_started }
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:8000/health')"]
      interval: 30s
      start_period: 1m

volumes:
  keys:
  prefect:
  store:
