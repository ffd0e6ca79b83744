# For those who run Prefect workers already, in place of `texstore serve archive.toml`. See docs/deploy.md.
name: texstore

# The flows are in the installed package, so there is no code to fetch.
pull:
  - prefect.deployments.steps.set_working_directory:
      directory: /var/lib/texstore

definitions:
  common: &common
    name: archive
    work_pool: { name: texstore }
    # Runs do not pile up: one that comes due while the last is under way is dropped.
    concurrency_limit: { limit: 1, collision_strategy: CANCEL_NEW }

deployments:
  - <<: *common
    entrypoint: texstore.flows.update.update
    parameters: { photos: [/srv/photos], store: /var/lib/texstore/texstore.zarr }
    schedules:
      - { cron: "*/15 * * * *", timezone: UTC }

  - <<: *common
    entrypoint: texstore.flows.scheduled.retrain
    parameters: { store: /var/lib/texstore/texstore.zarr }
    schedules:
      - { cron: "5 * * * *", timezone: UTC }

  - <<: *common
    entrypoint: texstore.flows.compact.compact
    parameters: { store: /var/lib/texstore/texstore.zarr }
    schedules:
      - { cron: "35 3 * * *", timezone: UTC }
