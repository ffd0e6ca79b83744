"""Check each file in deploy/ with its validator, and run its commands as plain processes on loopback."""

import json
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import httpx
import jsonschema
import pytest
import yaml

import texstore
from tests.archives import make_archive
from tests.cluster.processes import PROGRAMS, Processes, find_free_port, find_survivors, read_log, wait_for
from tests.flows.records import Records
from texstore.backends import open_storage
from texstore.flows.archive import load_archive

DEPLOY = Path(__file__).parents[2] / "deploy"
MANIFESTS = sorted(DEPLOY.glob("kubernetes/*.yaml"))
SECRETS = {"TEXSTORE_TOKEN": "a-long-enough-token", "PREFECT_PASSWORD": "a-password"}

pytestmark = pytest.mark.skipif(os.name != "posix", reason="these are deployments for Linux")


def validate(program, *arguments, status=0, **options):
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed; docs/deploy.md says where it comes from")
    done = subprocess.run([program, *map(str, arguments)], capture_output=True, text=True, **options)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def localise(text, places):
    """Put this machine's loopback, ports and folders in the place of a deployment's."""
    places = {"0.0.0.0": "127.0.0.1"} | {old: str(new) for old, new in places.items()}
    ports = {port: str(find_free_port()) for port in ("4200", "8000", "8786", "8787")}
    pattern = "|".join(map(re.escape, places | ports))
    return re.sub(pattern, lambda match: (places | ports)[match[0]], text), ports


def answers(url, **options):
    try:
        reply = httpx.get(url, trust_env=False, timeout=60, **options)
    except httpx.TransportError:
        return None
    return reply if reply.is_success else None


def test_hadolint_passes_the_dockerfile():
    validate("hadolint", DEPLOY / "Dockerfile")


def test_the_image_runs_as_a_user_and_serves_only_with_a_token(tmp_path):
    *_, last_stage = (DEPLOY / "Dockerfile").read_text().split("\nFROM ")
    assert int(re.findall(r"^USER (\S+)", last_stage, re.MULTILINE)[-1]) > 0
    command = json.loads(localise(re.search(r"^CMD (.*)", last_stage, re.MULTILINE)[1], {})[0])
    with Processes(tmp_path) as processes:
        url, token = read_log(processes.start(*command, "--port", 0), r"Open (\S+)/#token=(\S+)\n").groups()
        assert not answers(f"{url}/metrics")
        assert answers(f"{url}/metrics", headers={"Authorization": f"Bearer {token}"})


def test_compose_takes_the_file_publishes_on_loopback_only_and_wants_secrets(tmp_path):
    command = ["docker-compose", "--file", DEPLOY / "compose.yaml", "config", "--format", "json"]
    env = os.environ | SECRETS | {"PHOTOS": str(tmp_path)}
    services = json.loads(validate(*command, env=env).stdout)["services"].values()

    ports = {(port["host_ip"], port["target"]) for service in services for port in service.get("ports", [])}
    assert ports == {("127.0.0.1", 4200), ("127.0.0.1", 8000)}
    mounts = [mount for service in services for mount in service.get("volumes", [])]
    assert [mount["read_only"] for mount in mounts if mount["source"] == str(tmp_path)] == [True, True]
    tags = [service["image"] for service in services if "image" in service and "build" in service]
    assert len(tags) == len(set(tags)), "builds that write one tag at once can fail"
    for name in SECRETS:
        assert f"Set {name}" in validate(*command, status=1, env=env | {name: ""}).stderr


def test_composes_commands_keep_an_archive_and_prefect_deploys_to_its_server(tmp_path):
    make_archive(tmp_path / "photos", range(2))
    places = {"/data": tmp_path, "/photos": tmp_path / "photos", "/etc/texstore": tmp_path}
    places |= {"/keys": tmp_path, "//prefect:": "//127.0.0.1:", "//scheduler:": "//127.0.0.1:"}
    both = (DEPLOY / "compose.yaml").read_text() + "\0" + (DEPLOY / "archive.toml").read_text()
    both, ports = localise(re.sub(r"\$\{(\w+)[^}]*}", lambda match: SECRETS.get(match[1], "1"), both), places)
    compose, archive = both.split("\0")
    (tmp_path / "archive.toml").write_text(archive)
    services = yaml.safe_load(compose)["services"]
    image = dict(re.findall(r"^    (\w+)=(\S+)", (DEPLOY / "Dockerfile").read_text(), re.MULTILINE))

    with Processes(tmp_path, image | {"XDG_STATE_HOME": str(tmp_path)}) as processes:

        def start(name, *more):
            return processes.start(*services[name]["command"], *more, env=services[name].get("environment"))

        def is_healthy(name):
            return processes.start(*services[name]["healthcheck"]["test"][1:]).wait() == 0

        assert start("keys").wait() == 0
        key = (tmp_path / "dask.pem").read_text()
        assert start("keys").wait() == 0 and (tmp_path / "dask.pem").read_text() == key
        start("prefect"), start("scheduler")
        read_log(start("worker", "--host", "127.0.0.1"), "Registered to: +tls://")
        wait_for(lambda: answers(f"http://127.0.0.1:{ports['4200']}/api/health"))
        assert is_healthy("prefect")
        start("texstore")
        env = services["texstore"]["environment"]
        with Records(env["PREFECT_API_URL"], env["PREFECT_API_AUTH_STRING"]) as records:
            assert records.post("/flows/filter", auth=None).status_code == 401
            check_prefect_deployments(processes, records, env)
            wait_for(lambda: records.runs(tmp_path / "texstore.zarr", "COMPLETED", flow="update-archive"))
        assert is_healthy("texstore")
        status = f"http://127.0.0.1:{ports['8000']}/api/status"
        assert not answers(status)
        token = {"Authorization": f"Bearer {SECRETS['TEXSTORE_TOKEN']}"}
        wait_for(lambda: (reply := answers(status, headers=token)) and reply.json()["images"] == 2)


def check_prefect_deployments(processes, records, env):
    """`prefect deploy` takes prefect.yaml, and a Prefect worker runs its update."""
    from prefect.workers.process import ProcessWorker

    (state := processes.folder / "state").mkdir()
    places = {"/var/lib/texstore": state, "/srv/photos": processes.folder / "photos"}
    (state / "prefect.yaml").write_text(localise((DEPLOY / "prefect.yaml").read_text(), places)[0])

    def prefect(*arguments):
        assert processes.start("prefect", "--no-prompt", *arguments, env=env, cwd=state).wait(300) == 0

    template = ProcessWorker.get_default_base_job_template()
    pool = {"name": "texstore", "type": "process", "base_job_template": template}
    records.post("/work_pools/", json=pool).raise_for_status()
    prefect("deploy", "--all")
    deployments = {one["entrypoint"]: one for one in records.find("deployments") if one["name"] == "archive"}
    assert len(deployments) == 3
    for deployment in deployments.values():
        assert len(deployment["schedules"]) == deployment["global_concurrency_limit"]["limit"] == 1
        records.post(f"/deployments/{deployment['id']}/pause_deployment").raise_for_status()
    update = deployments["texstore.flows.update.update"]
    assert {"photos", "masks", "workers"} <= update["parameter_openapi_schema"]["properties"].keys()
    records.post(f"/deployments/{update['id']}/create_flow_run", json={}).raise_for_status()
    prefect("worker", "start", "--pool", "texstore", "--run-once")
    assert records.runs(state / "texstore.zarr", "COMPLETED", flow="update")
    assert texstore.open(state / "texstore.zarr").status().images == 2


def read_manifests(text):
    return {document["kind"]: document for document in yaml.safe_load_all(text)}


def test_kubernetes_own_kinds_fit_its_schemas(tmp_path):
    documents = read_manifests("\n---\n".join(file.read_text() for file in MANIFESTS))
    del documents["DaskCluster"]
    (tmp_path / "all.yaml").write_text(yaml.safe_dump_all(documents.values()))
    assert validate("kubernetes-validate", "--strict", tmp_path / "all.yaml").stdout.count("passed") == 4


def test_the_dask_cluster_fits_the_operators_schema():
    found = list(Path(os.environ.get("DASK_OPERATOR", DEPLOY / "absent")).rglob("crds/daskcluster.yaml"))
    if not found:
        pytest.skip("set DASK_OPERATOR to a folder that holds the dask-kubernetes package")
    [version] = yaml.load(found[0].read_text(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))["spec"][
        "versions"
    ]

    def close(schema):
        """Kubernetes drops a misspelt key without a word."""
        if "properties" in schema:
            schema.setdefault("additionalProperties", False)
        for part in [*schema.get("properties", {}).values(), *filter(None, [schema.get("items")])]:
            close(part)
        return schema

    cluster = read_manifests((DEPLOY / "kubernetes/dask.yaml").read_text())["DaskCluster"]
    assert cluster["apiVersion"] == f"kubernetes.dask.org/{version['name']}"
    jsonschema.Draft7Validator(close(version["schema"]["openAPIV3Schema"]["properties"]["spec"])).validate(
        cluster["spec"]
    )


def test_no_worker_takes_dasks_automatic_memory_limit():
    """It is a one-thread worker's share of the machine's cores: 128 MiB of a 4 GiB pod on 32 cores."""
    cluster = read_manifests((DEPLOY / "kubernetes/dask.yaml").read_text())["DaskCluster"]
    compose = yaml.safe_load((DEPLOY / "compose.yaml").read_text())
    [container] = cluster["spec"]["worker"]["spec"]["containers"]
    for command in (container["args"], compose["services"]["worker"]["command"]):
        assert command[command.index("--memory-limit") + 1] == "0"


def test_kubernetes_commands_ingest_from_s3(s3, tmp_path):
    open_storage(s3).write(
        {"photos/beach.jpg": next(make_archive(tmp_path / "photos", [0]).iterdir()).read_bytes()}
    )
    places = {"s3://my-bucket": s3, "//texstore-scheduler:": "//127.0.0.1:", "$(DASK_WORKER_NAME)": "one"}
    places |= {"/etc/texstore": tmp_path, "/data": tmp_path}
    text, ports = localise("\n---\n".join(file.read_text() for file in MANIFESTS), places)
    documents = read_manifests(text)
    (tmp_path / "archive.toml").write_text(documents["ConfigMap"]["data"]["archive.toml"])
    archive = load_archive(tmp_path / "archive.toml")
    cluster = documents["DaskCluster"]["spec"]
    [scheduler], [worker] = (cluster[role]["spec"]["containers"] for role in ("scheduler", "worker"))
    [service] = documents["Deployment"]["spec"]["template"]["spec"]["containers"]

    with Processes(tmp_path, SECRETS) as processes:
        processes.start(*scheduler["args"], env={one["name"]: one["value"] for one in scheduler["env"]})
        processes.start(
            *worker["args"], "--host", "127.0.0.1", env={"DASK_SCHEDULER_ADDRESS": archive.cluster.scheduler}
        )
        wait_for(
            lambda: answers(
                f"http://127.0.0.1:{ports['8787']}{scheduler['readinessProbe']['httpGet']['path']}"
            )
        )
        assert (
            texstore.ingest(
                archive.sources[0].photos, archive.store, scheduler=archive.cluster.scheduler
            ).added
            == 1
        )
        serve = processes.start(*service["args"])
        wait_for(
            lambda: answers(f"http://127.0.0.1:{ports['8000']}{service['readinessProbe']['httpGet']['path']}")
        )
        wait_for(lambda: f"Prefect is starting at http://127.0.0.1:{ports['4200']}" in serve.log.read_text())


def test_systemd_takes_the_unit(tmp_path):
    unit = tmp_path / "texstore.service"
    unit.write_text((DEPLOY / unit.name).read_text().replace("/opt/texstore/bin", str(PROGRAMS)))
    complaints = validate("systemd-analyze", "verify", unit).stderr
    assert unit.name not in complaints  # an unknown key is only a warning


def test_the_units_command_serves_and_stops_on_sigterm_with_all_that_it_started(tmp_path):
    places = {"/opt/texstore/bin": PROGRAMS, "/etc/texstore": tmp_path, "/var/lib/texstore": tmp_path}
    unit, ports = localise(
        (DEPLOY / "texstore.service").read_text(), places | {"/var/cache/texstore": tmp_path}
    )
    settings = dict(re.findall(r"^(\w+)=(.*)", unit, re.MULTILINE))
    (tmp_path / "archive.toml").write_text('sources = ["photos"]')

    with Processes(
        tmp_path, dict(one.split("=") for one in shlex.split(settings["Environment"]))
    ) as processes:
        serve = processes.start(*shlex.split(settings["ExecStart"]))
        wait_for(lambda: answers(f"http://127.0.0.1:{ports['8000']}/health"))
        wait_for(lambda: len(find_survivors(processes)) >= 3)
        serve.terminate()
        assert serve.wait(60) == 0
        assert not find_survivors(processes)
        assert "Traceback" not in serve.log.read_text()
    assert list(tmp_path.glob("texstore/*/password"))
