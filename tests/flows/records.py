"""What a Prefect server has recorded, through its HTTP API."""

import datetime

import httpx

from tests.cluster.processes import wait_for


class Records(httpx.Client):
    def __init__(self, url, password):
        super().__init__(base_url=url, auth=tuple(password.split(":")), timeout=300, trust_env=False)

    def find(self, kind, **filters):
        return self.post(f"/{kind}/filter", json=filters).raise_for_status().json()

    def runs(self, store, *states, flow=None):
        """The runs on a store that are, or were, due, the latest first."""
        filters = {"flows": {"name": {"any_": [f"texstore-{flow}"]}}} if flow else {}
        due = {"expected_start_time": {"before_": datetime.datetime.now(datetime.UTC).isoformat()}}
        runs = self.find("flow_runs", sort="EXPECTED_START_TIME_DESC", flow_runs=due, **filters)
        return [
            run
            for run in runs
            if run["parameters"].get("store") == str(store) and (not states or run["state_type"] in states)
        ]

    def tasks(self, run, last):
        """Each task's state and number of tries, once the task `last` has ended: they are recorded late."""

        def read():
            found = self.find("task_runs", flow_runs={"id": {"any_": [run["id"]]}})
            tasks = {task["name"]: (task["state_type"], task["run_count"]) for task in found}
            return (
                last in tasks
                and all(state in ("COMPLETED", "FAILED") for state, _ in tasks.values())
                and tasks
            )

        return wait_for(read)

    def logs(self, run):
        def read():
            found = self.find("logs", logs={"flow_run_id": {"any_": [run["id"]]}})
            ended = any(log["message"].startswith("Finished") and not log["task_run_id"] for log in found)
            return ended and "\n".join(log["message"] for log in found)

        return wait_for(read)

    def summary(self, run):
        [artifact] = self.artifacts(run, "markdown")
        return artifact["data"]

    def artifacts(self, run, kind):
        found = self.find("artifacts", flow_runs={"id": {"any_": [run["id"]]}})
        return [artifact for artifact in found if artifact["type"] == kind]
