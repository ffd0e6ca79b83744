"""The Prefect flows. Importing any of them turns Prefect's usage reports off by default."""

import os

# Through the environment, since the servers and runs that Prefect starts are other processes.
os.environ.setdefault("DO_NOT_TRACK", "1")
os.environ.setdefault("PREFECT_SERVER_ANALYTICS_ENABLED", "false")
os.environ.setdefault("PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY", "false")
