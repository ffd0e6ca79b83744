# Prefect, a Dask cluster and texstore on one machine. See docs/deploy.md.
name: texstore

x-common: &common
  image: texstore:local
  pull_policy: never # it is built here; an image of this name in a registry is someone else's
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

services:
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

  # Whoever reaches a Dask port can run code in the cluster, so none is published.
  scheduler:
    <<: *common
    command: [dask, scheduler, --host, 0.0.0.0, --port, "8786", --dashboard-address, "127.0.0.1:8787"]
    environment:
      # texstore itself retries a batch that kills its worker, and splits it to find the photo.
      DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES: "0"

  worker:
    <<: *common
    command: [dask, worker, "tcp://scheduler:8786", --nthreads, "1", --memory-limit, "0", --dashboard-address, "127.0.0.1:0"]
    volumes: [*photos, "store:/data"]
    depends_on: [scheduler]
    deploy:
      replicas: ${WORKERS:-2}

  texstore:
    <<: *common
    command: [texstore, serve, /etc/texstore/archive.toml, --host, 0.0.0.0, --port, "8000"]
    environment:
      TEXSTORE_TOKEN: ${TEXSTORE_TOKEN:?Set TEXSTORE_TOKEN to a long secret}
      PREFECT_API_URL: http://prefect:4200/api
      PREFECT_API_AUTH_STRING: texstore:${PREFECT_PASSWORD}
    volumes: [*photos, "store:/data", "./archive.toml:/etc/texstore/archive.toml:ro"]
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
  prefect:
  store:
