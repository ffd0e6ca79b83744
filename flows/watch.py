"""Ask Prefect how an archive's scheduled runs stand, for the status of the HTTP service."""

from __future__ import annotations

import datetime
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from prefect.client.orchestration import SyncPrefectClient
    from prefect.client.schemas.objects import FlowRun


@dataclass
class EndedRun:
    outcome: Literal["completed", "failed", "crashed", "cancelled"]
    ended: datetime.datetime
    message: str


@dataclass
class CurrentRun:
    started: datetime.datetime | None
    step: str
    share: float | None


@dataclass
class ScheduleState:
    name: str
    last: EndedRun | None
    current: CurrentRun | None
    next: datetime.datetime | None


@dataclass
class Watch:
    """`serve_schedules` fills this in, and the HTTP service reads it from its own threads."""

    sources: list[str] = field(default_factory=list)  # the locations that the archive file names
    deployment: str = ""
    client: SyncPrefectClient | None = None

    def read_schedules(self) -> list[ScheduleState]:
        if (client := self.client) is None:
            return []
        from prefect.client.schemas import filters, sorting

        def find_run(deployment: Any, states: str, sort: str) -> FlowRun | None:
            wanted = {"deployment_id": {"any_": [deployment.id]}, "state": {"type": {"any_": states.split()}}}
            runs = client.read_flow_runs(
                flow_run_filter=filters.FlowRunFilter.model_validate(wanted),
                sort=sorting.FlowRunSort[sort],
                limit=1,
            )
            return runs[0] if runs else None

        def describe_progress(run: FlowRun) -> CurrentRun:
            of_run = filters.FlowRunFilter.model_validate({"id": {"any_": [run.id]}})
            for artifact in client.read_artifacts(
                flow_run_filter=of_run, sort=sorting.ArtifactSort.UPDATED_DESC
            ):
                if artifact.type == "progress" and isinstance(artifact.data, int | float):
                    return CurrentRun(run.start_time, artifact.description or "", artifact.data / 100)
            return CurrentRun(run.start_time, "", None)

        named = filters.DeploymentFilter.model_validate({"name": {"any_": [self.deployment]}})
        flows = {flow.id: flow.name for flow in client.read_flows(deployment_filter=named)}
        states = []
        for one in client.read_deployments(deployment_filter=named):
            last = find_run(one, "COMPLETED FAILED CRASHED CANCELLED", "EXPECTED_START_TIME_DESC")
            current = find_run(one, "PENDING RUNNING CANCELLING", "EXPECTED_START_TIME_DESC")
            coming = find_run(one, "SCHEDULED", "NEXT_SCHEDULED_START_TIME_ASC")
            states.append(
                ScheduleState(
                    flows.get(one.flow_id, "").removeprefix("texstore-").removesuffix("-archive"),
                    _describe_end(last.state) if last else None,
                    describe_progress(current) if current else None,
                    coming.next_scheduled_start_time if coming else None,
                )
            )
        return sorted(states, key=lambda state: state.name, reverse=True)


def _describe_end(state: Any) -> EndedRun:
    message = "" if state.is_completed() else state.message or ""
    return EndedRun(state.type.value.lower(), state.timestamp, message)
