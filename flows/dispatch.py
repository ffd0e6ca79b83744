"""The process that registers an archive's schedules and starts their runs, one at a time.

Prefect's own limit on runs is kept by the server, where a killed run holds its slot for five minutes.
This one is kept by the process that starts them.
"""

import asyncio
import contextlib
import datetime
import json
import logging
import sys
import threading
import time
import zoneinfo
from typing import Any
from uuid import UUID

import httpx
from prefect import get_client, schedules
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.objects import FlowRun
from prefect.client.schemas.sorting import FlowRunSort
from prefect.exceptions import ObjectNotFound
from prefect.runner import Runner
from prefect.states import Crashed

from . import flow
from .archive import Schedule, load_archive
from .compact import compact
from .processes import follow_parent
from .scheduled import export_archive, retrain, update_archive

POLL_SECONDS = 2
AT_START = "at-start"


def translate(schedule: Schedule, zone: str) -> list[schedules.Schedule]:
    if not schedule.enabled:
        return []
    if schedule.interval is None:
        assert schedule.cron is not None
        return [schedules.Cron(schedule.cron, timezone=zone)]
    # Counted from a fixed Monday. Counted from now, a long interval would start over with each restart.
    anchor = datetime.datetime(2024, 1, 1, tzinfo=zoneinfo.ZoneInfo(zone))
    return [schedules.Interval(schedule.interval, anchor_date=anchor, timezone=zone)]


def _find_runs(
    client: SyncPrefectClient, deployments: list[UUID], *states: str, **more: Any
) -> list[FlowRun]:
    wanted = {"deployment_id": {"any_": deployments}, "state": {"type": {"any_": states}}, **more}
    return client.read_flow_runs(
        flow_run_filter=FlowRunFilter.model_validate(wanted), sort=FlowRunSort.NEXT_SCHEDULED_START_TIME_ASC
    )


def close_abandoned_runs(client: SyncPrefectClient, deployments: list[UUID]) -> None:
    for run in _find_runs(client, deployments, "PENDING", "RUNNING", "CANCELLING"):
        message = "texstore serve was killed during this run. What the run had committed stays."
        client.set_flow_run_state(run.id, Crashed(message=message), force=True)


def drop_backlog(client: SyncPrefectClient, deployments: list[UUID]) -> None:
    """Keep each schedule's oldest waiting run: it will do the work of them all. People's runs stay too."""
    now = datetime.datetime.now(datetime.UTC)
    waiting = set()
    for run in _find_runs(client, deployments, "SCHEDULED", next_scheduled_start_time={"before_": now}):
        if run.auto_scheduled or AT_START in run.tags:
            if run.deployment_id in waiting:
                with contextlib.suppress(ObjectNotFound):
                    client.delete_flow_run(run.id)
            waiting.add(run.deployment_id)


def _keep_backlog_down(client: SyncPrefectClient, deployments: list[UUID], runner: Runner) -> None:
    while True:
        time.sleep(POLL_SECONDS)
        if not runner.has_slots_available():
            with contextlib.suppress(httpx.HTTPError):  # the runner reports a server that is down
                drop_backlog(client, deployments)


def _await_server(client: SyncPrefectClient) -> None:
    if client.api_healthcheck() is not None:
        print("Waiting for the Prefect server.", file=sys.stderr)
        while client.api_healthcheck() is not None:
            time.sleep(POLL_SECONDS)


def dispatch(name: str, archive: str, **shared: Any) -> None:
    """Serve the flows until SIGTERM. `shared` are their parameters: store, workers and scheduler."""
    settings = load_archive(archive)
    plan = settings.schedules
    client = get_client(sync_client=True)
    _await_server(client)
    runner = Runner(name, query_seconds=POLL_SECONDS, prefetch_seconds=0, limit=1)
    # It would say at each poll that a run is waiting its turn.
    logging.getLogger("prefect.runner").addFilter(lambda record: "at capacity" not in str(record.msg))

    def deploy(job: flow[..., Any], schedule: Schedule, parameters: dict[str, Any]) -> Any:
        times = translate(schedule, plan.timezone)
        return runner.add_flow(job.real, name=name, schedules=times, parameters=parameters)

    updates = deploy(update_archive, plan.update, shared | {"archive": archive})
    deployments = [updates, deploy(retrain, plan.retrain, shared), deploy(compact, plan.compact, shared)]
    if settings.exports:
        deployments.append(
            deploy(export_archive, plan.export, {"archive": archive, "store": shared["store"]})
        )
    close_abandoned_runs(client, deployments)
    if plan.update.enabled:
        client.create_flow_run_from_deployment(updates, tags=[AT_START])
    drop_backlog(client, deployments)
    threading.Thread(target=_keep_backlog_down, args=(client, deployments, runner), daemon=True).start()
    print(f"The schedules are running, as the deployments named {name}.", file=sys.stderr)
    asyncio.run(runner.start())


if __name__ == "__main__":
    follow_parent()
    dispatch(**json.loads(sys.argv[1]))
