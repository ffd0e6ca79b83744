"""`texstore serve` as a user runs it."""

import contextlib
import os
import signal
from pathlib import Path

import httpx
import psutil
import pytest

import texstore
from tests.archives import make_archive, run_command
from tests.cluster.processes import Processes, find_survivors, read_log, wait_for
from tests.flows.records import Records
from texstore.errors import NotReadyError, TexstoreError
from texstore.flows.processes import Child
from texstore.flows.service import prepare_archive

pytestmark = pytest.mark.skipif(os.name != "posix", reason="schedules need Linux or macOS")


@pytest.fixture
def processes(tmp_path):
    with Processes(tmp_path, {"XDG_STATE_HOME": str(tmp_path / "state")}) as started:
        yield started


def write_archive(folder, cluster):
    make_archive(folder / "photos", [0])
    lines = ['store = "store.zarr"', 'sources = ["photos"]', 'schedules.update.interval = "1 s"', cluster]
    off = [f"schedules.{name}.enabled = false" for name in ("retrain", "compact")]
    (folder / "archive.toml").write_text("\n".join(lines + off))
    return folder / "archive.toml"


def is_classified(store, photo):
    with contextlib.suppress(NotReadyError, LookupError):
        opened = texstore.open(store)
        regions = opened.regions_of(opened.image_of(photo))
        return "confidence" in regions and bool((regions.confidence > 0).all())
    return False


def freeze_a_run(serve, records, store):
    """Stop a run's process while Prefect has it as running, and give both."""

    def try_once():
        for process in psutil.Process(serve.pid).children(recursive=True):
            with contextlib.suppress(psutil.Error):
                if "--multiprocessing-fork" in process.cmdline() and records.runs(store, "RUNNING"):
                    process.suspend()
                    if running := records.runs(store, "RUNNING"):
                        return process, running[0]
                    process.resume()
        return None

    return wait_for(try_once)


def test_a_dropped_photo_is_classified_and_a_kill_leaves_no_process(processes, store, tmp_path):
    archive = write_archive(tmp_path, "cluster.workers = 1")
    serve = processes.start("texstore", "serve", archive, "--port", 0, cwd="/")
    url = read_log(serve, r"Serving .* at (\S+)")[1]
    prefect, password = read_log(serve, r"Prefect is starting at (\S+)\. .* in (\S+)").groups()
    assert httpx.get(f"{url}/health", trust_env=False).is_success
    second = run_command("serve", archive, "--port", 0, status=1, env=os.environ | processes.env)
    assert "another `texstore serve`" in second.stderr
    wait_for(lambda: is_classified(store, tmp_path / "photos/beach-0.jpg"))

    make_archive(tmp_path / "photos", [1])
    wait_for(lambda: is_classified(store, tmp_path / "photos/beach-1.jpg"))

    with Records(f"{prefect}/api", Path(password).read_text().strip()) as records:
        wait_for(lambda: any(run["auto_scheduled"] for run in records.runs(store, "COMPLETED")))
    token = {"Authorization": f"Bearer {read_log(serve, '#token=(.+)')[1]}"}
    wait_for(lambda: httpx.get(f"{url}/api/status", headers=token, trust_env=False).json().get("images") == 2)
    make_archive(tmp_path / "photos", [2])
    family = lambda: psutil.Process(serve.pid).children(recursive=True)  # noqa: E731
    wait_for(lambda: any("local_worker" in command for command in find_survivors(processes)))
    listening = set()
    for process in [psutil.Process(serve.pid), *family()]:
        with contextlib.suppress(psutil.Error):
            listening |= {one.laddr.ip for one in process.net_connections() if one.status == "LISTEN"}
    assert listening == {"127.0.0.1"}
    serve.kill()
    wait_for(lambda: not find_survivors(processes), 30)


def test_runs_do_not_pile_up_and_resume_after_kills(processes, records, store, scheduler, tmp_path):
    archive = write_archive(tmp_path, f'cluster.scheduler = "{scheduler}"')
    serve = processes.start("texstore", "serve", archive, "--port", 0)
    process, first = freeze_a_run(serve, records, store)
    assert "Prefect is starting" not in serve.log.read_text()

    # While it stands still a run comes due each second, yet the queue keeps going back to one.
    due = set()
    wait_for(lambda: due.update(run["id"] for run in records.runs(store, "SCHEDULED")) or len(due) > 4)
    wait_for(lambda: len(records.runs(store, "SCHEDULED")) == 1)
    assert len(records.runs(store, "PENDING", "RUNNING")) == 1

    process.kill()
    wait_for(lambda: records.runs(store, "CRASHED"), 60)
    _, second = freeze_a_run(serve, records, store)
    serve.kill()
    wait_for(lambda: not find_survivors(processes), 30)

    make_archive(tmp_path / "photos", [1])
    serve = processes.start("texstore", "serve", archive, "--port", 0)
    wait_for(lambda: is_classified(store, tmp_path / "photos/beach-1.jpg"))  # Prefect's own limit takes 300 s
    assert {run["id"] for run in records.runs(store, "CRASHED")} == {first["id"], second["id"]}

    wait_for(lambda: records.runs(store, "RUNNING"))
    serve.send_signal(signal.SIGINT)
    assert serve.wait(60) == 0
    wait_for(lambda: not find_survivors(processes), 5)
    assert not records.runs(store, "RUNNING")
    assert "Traceback" not in serve.log.read_text()


def test_without_an_archive_file_only_the_http_service_runs(processes, store):
    token = "a-long-enough-secret"
    serve = processes.start("texstore", "serve", "--store", store, "--port", 0, env={"TEXSTORE_TOKEN": token})
    url = read_log(serve, r"Serving .* at (\S+)")[1]

    assert httpx.get(f"{url}/api/status", trust_env=False).status_code == 401
    assert not psutil.Process(serve.pid).children()
    serve.terminate()
    assert serve.wait(60) == 0


def test_a_recipe_that_the_store_does_not_have_is_refused_before_anything_starts(records, ingest, tmp_path):
    archive = write_archive(tmp_path, "recipe.size = 400")
    ingest(tmp_path / "photos")
    with pytest.raises(TexstoreError, match="has size 800, not 400"):
        prepare_archive(archive, store=None, workers=None, scheduler=None)
    overridden = prepare_archive(archive, store=str(tmp_path / "new.zarr"), workers=3, scheduler=None)
    assert (overridden.store, overridden.cluster.workers) == (str(tmp_path / "new.zarr"), 3)


def test_a_child_that_cannot_start_is_not_started_for_ever(capfd):
    child = Child("The child", "texstore.absent", [], os.environ)
    with pytest.raises(TexstoreError, match="The child keeps failing"):
        wait_for(child.revive)
    assert capfd.readouterr().err.count("starting it again") == 2
