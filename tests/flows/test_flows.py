"""The flows, on a real Prefect server and real Dask workers."""

import errno
import inspect
import os
import re
import subprocess
import sys
from pathlib import Path

import cloudpickle
import pytest
from markdown_it import MarkdownIt
from prefect import Flow, settings
from prefect.flows import load_flow_from_entrypoint

import texstore
from tests.archives import contents, make_archive, run_command
from tests.cluster.flaky_s3 import flaky_s3
from tests.cluster.processes import find_free_port
from texstore.backends import open_storage
from texstore.errors import DamagedError, InputError, PassingError, StoreError, TexstoreError, UsageError
from texstore.flows import engine
from texstore.flows.classify import classify
from texstore.flows.compact import compact
from texstore.flows.ingest import ingest as ingest_flow
from texstore.flows.scheduled import retrain, update_archive
from texstore.flows.train import train
from texstore.flows.update import update


@pytest.fixture
def photos(tmp_path):
    return make_archive(tmp_path / "photos", range(8), masks=tmp_path / "masks", height=256)


@pytest.fixture
def labels(tmp_path):
    return {"masks": tmp_path / "masks", "classes": tmp_path / "classes.txt"}


def concepts_of(store):
    return texstore.open(store).regions.concept.values.tolist()


def test_the_flow_and_the_command_give_the_same_store_with_one_worker_or_two(records, photos, tmp_path):
    stores = [tmp_path / f"{name}.zarr" for name in ("direct", "command", "python")]
    direct = run_command("ingest", photos, "--store", stores[0], "--workers", 1, "--no-prefect", "--json")
    as_flow = run_command("ingest", photos, "--store", stores[1], "--workers", 2, "--json")
    report = ingest_flow(photos, stores[2], workers=1)

    assert direct["added"] == as_flow["added"] == report.added == 8
    assert direct.keys() == as_flow.keys()
    assert contents(stores[0]) == contents(stores[1]) == contents(stores[2])
    assert not records.runs(stores[0])
    [run] = records.runs(stores[1], "COMPLETED", flow="ingest")
    assert {"scan", "extract wave 1"} <= records.tasks(run, "extract wave 1").keys()
    logs = records.logs(run)
    assert "Found 8 photos" in logs and "Inputs: {'number': 1, 'photos': 8}" in logs
    assert "None" not in logs
    assert "Result: {'to read': 8, 'gone': 0}" in logs
    assert "8 added" in records.summary(run)


def test_train_classify_and_compact_do_what_the_python_functions_do(
    records, ingest, photos, labels, store, scheduler, tmp_path
):
    direct = tmp_path / "direct.zarr"
    for one in (store, direct):
        ingest(photos, store=one, **labels)
    texstore.train(direct, method="gaussian")
    texstore.classify(direct, min_confidence=0)

    results = {
        settings.PREFECT_RESULTS_PERSIST_BY_DEFAULT: True,
        settings.PREFECT_LOCAL_STORAGE_PATH: tmp_path / "out",
    }
    with settings.temporary_settings(results):
        assert train(store, method="gaussian", scheduler=scheduler).current
        assert classify(store, min_confidence=0, scheduler=scheduler).classified == 24
        assert compact(store, scheduler=scheduler).merged > 0
        with pytest.raises(UsageError, match="at least an hour"):
            compact(store, keep_days=0)

    assert concepts_of(store) == concepts_of(direct) == ["sky", "sea", "sand"] * 8
    assert len(records.runs(store, "COMPLETED")) == 3
    assert not list(tmp_path.glob("out/*")), "a result or an error was pickled"
    assert run_command("classify", "--store", store, "--json")["classified"] == 0
    assert len(records.runs(store, "COMPLETED", flow="classify")) == 2


def test_a_long_run_shows_its_progress(records, photos, store, scheduler, monkeypatch):
    monkeypatch.setattr(engine, "PROGRESS_SECONDS", 0)
    ingest_flow(photos, store, scheduler=scheduler)
    [bar] = records.artifacts(records.runs(store)[0], "progress")
    assert bar["data"] == 100 and re.fullmatch(r"[A-Z][\w ]+ (\d+)/\1", bar["description"])


@pytest.mark.parametrize("name", ["ingest", "update"])
def test_an_entry_point_gives_a_real_flow_with_typed_parameters(name):
    loaded = load_flow_from_entrypoint(f"texstore.flows.{name}.{name}")
    assert isinstance(loaded, Flow) and loaded.name == f"texstore-{name}"
    assert loaded.parameters.properties["timeout"]["type"] == "number"
    assert loaded.parameters.properties.keys() == inspect.signature(texstore.ingest).parameters.keys()
    assert cloudpickle.loads(cloudpickle.dumps(loaded.real)).name == loaded.name


def test_the_plain_functions_load_no_prefect_and_can_be_pickled(photos, store, scheduler):
    script = f"""
import os, pickle, sys, texstore
pickle.loads(pickle.dumps(texstore.ingest))({str(photos)!r}, {str(store)!r}, scheduler={scheduler!r})
print("prefect" in sys.modules, "DO_NOT_TRACK" in os.environ)
"""
    env = {name: value for name, value in os.environ.items() if name != "DO_NOT_TRACK"}
    assert subprocess.check_output([sys.executable, "-c", script], env=env).split() == [b"False"] * 2


def test_update_classifies_only_what_is_new_and_needs_no_training(records, store, scheduler, tmp_path):
    photos = make_archive(tmp_path / "photos", range(2))
    first = update(photos, store, scheduler=scheduler)
    make_archive(photos, [2])
    second = update([photos], store, scheduler=scheduler)

    assert (first.ingest.added, second.ingest.added, second.classify.origin) == (2, 1, "starter")
    assert first.classify.classified == first.ingest.regions
    assert second.classify.classified == second.ingest.regions > 0


def test_retrain_acts_only_when_labels_changed(records, ingest, photos, labels, store, scheduler):
    assert retrain(str(store)).train is None
    ingest(photos)
    assert retrain(str(store)).train.skipped
    ingest(photos, **labels)

    changed = retrain(str(store), scheduler=scheduler)
    assert changed.train.current and changed.classify.model == changed.train.model
    version = texstore.open(store).version
    assert retrain(str(store)).train.skipped
    assert texstore.open(store).version == version


def test_an_unreachable_source_fails_the_run_but_not_the_other_sources(records, store, scheduler, tmp_path):
    make_archive(tmp_path / "here", range(2))
    (archive := tmp_path / "archive.toml").write_text('sources = ["unmounted", "here"]')

    with pytest.raises(TexstoreError, match=r"unmounted failed\. .* Is its drive mounted"):
        update_archive(str(archive), str(store), scheduler=scheduler)

    [run] = records.runs(store, "FAILED")
    assert "2 added" in records.summary(run) and "unmounted failed" in records.summary(run)
    assert texstore.open(store).status().images == 2
    assert texstore.classify(store).classified == 0


def test_a_stage_is_tried_again_when_a_drive_comes_back(records, photos, store, scheduler, monkeypatch):
    away = photos.rename(photos.with_name("away"))
    may_pass = engine.may_pass
    monkeypatch.setattr(engine, "may_pass", lambda error: away.rename(photos) and may_pass(error))

    assert ingest_flow(photos, store, scheduler=scheduler).added == 8
    assert records.tasks(records.runs(store)[0], "extract wave 1")["scan"] == ("COMPLETED", 2)


def caused(error, cause):
    error.__cause__ = cause
    return error


def test_only_errors_that_may_pass_are_retried():
    passing = [
        PassingError("x", "y"),
        ConnectionResetError(),
        caused(StoreError("x", "y"), OSError(errno.EIO, "")),
    ]
    lasting = [UsageError(), InputError("x", "y"), DamagedError("x", "y"), StoreError("x", "y"), KeyError()]
    lasting += [caused(StoreError("x", "y"), OSError(code, "")) for code in (errno.ENOSPC, errno.EACCES)]
    assert all(map(engine.may_pass, passing))
    assert not any(map(engine.may_pass, lasting))


def test_an_error_reaches_the_command_line_as_it_does_without_prefect(records, photos, store):
    command = ["ingest", photos, "--store", store, "--size", 3]
    direct, as_flow = (run_command(*command, how, status=2).stderr for how in ("--no-prefect", "--prefect"))

    assert direct.startswith("Error: size is 3") and direct in as_flow
    [run] = records.runs(store, "FAILED")
    assert records.tasks(run, "scan") == {"scan": ("FAILED", 1)}


def test_a_server_that_is_down_is_a_clear_error_without_its_password(store):
    url = f"http://me:hunter2@127.0.0.1:{find_free_port()}/api"
    with (
        settings.temporary_settings({settings.PREFECT_API_URL: url}),
        pytest.raises(TexstoreError, match=r"server at 127\.0\.0\.1:\d+ does not answer"),
    ):
        compact(store)


def test_file_names_stay_text_in_the_summary(records, store, scheduler, tmp_path):
    (photos := tmp_path / "photos").mkdir()
    (photos / "a\n\n# ``` <img src=x> ![b](c).jpg").write_text("not a photo")
    os.utime(next(photos.iterdir()), (0, 0))

    assert ingest_flow(photos, store, scheduler=scheduler).failed == 1
    _, _, _, block = MarkdownIt().parse(records.summary(records.runs(store)[0]))
    assert block.type == "code_block" and "<img src=x> ![b](c).jpg" in block.content


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_a_name_that_is_not_utf8_does_not_leave_the_run_open(records, store, tmp_path):
    with pytest.raises(PassingError, match=r"caf\\udce9"):
        ingest_flow(tmp_path / "caf\udce9", store)
    assert records.runs(store, "FAILED")


def test_more_photos_can_be_named_than_prefect_takes_parameters(records, store, tmp_path):
    with pytest.raises(UsageError, match="size is 3"):
        ingest_flow([f"{tmp_path}/{'x' * 200}{number}.jpg" for number in range(3000)], store, size=3)
    assert records.runs(store)[0]["parameters"]["photos"][-1] == "… and 2,900 more"


@pytest.mark.parametrize(
    "given",
    [
        {"photos": ["s3://key:hunter2@bucket/photos"]},
        {"photos": "s3://key:hunter2/more@bucket/photos"},
        {"masks": "s3://bucket/masks?X-Amz-Signature=hunter2"},
        {"catalog": "https://me:hunter2@127.0.0.1:1/catalog.toml"},
        {"scheduler": "tls://me:hunter2@127.0.0.1:1"},
    ],
)
def test_a_url_with_credentials_is_refused_before_prefect_records_it(records, s3, store, given):
    # `s3` keeps requests on loopback, should a URL get through.
    with pytest.raises(UsageError, match="credentials") as caught:
        ingest_flow.with_options(name="renamed")(**{"photos": "photos", "store": store} | given)
    assert "hunter2" not in str(caught.value)
    assert not records.runs(store)


def test_s3_credentials_reach_neither_the_logs_nor_prefects_records(
    records, prefect_server, s3, s3_endpoint, photos, monkeypatch, capfd
):
    store = f"{s3}/store.zarr"
    open_storage(s3).write({"photos/beach.jpg": next(photos.iterdir()).read_bytes()})
    with flaky_s3(s3_endpoint, monkeypatch) as proxy:
        assert ingest_flow(f"{s3}/photos", store, workers=1).added == 1
        proxy.denies = True
        with pytest.raises(StoreError, match="credentials in the environment"):
            ingest_flow(f"{s3}/photos", store)

    [failed] = records.runs(store, "FAILED")
    assert records.tasks(failed, "scan") == {"scan": ("FAILED", 1)}
    assert "credentials in the environment" in records.logs(failed)
    database = b"".join(
        file.read_bytes() for file in Path(prefect_server.env["PREFECT_HOME"]).glob("prefect.db*")
    )
    printed = "".join(capfd.readouterr())
    assert store.encode() in database
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        assert os.environ[name].encode() not in database
        assert os.environ[name] not in printed


def test_the_server_wants_its_password_and_no_other_origin(prefect_server, records):
    assert records.post("/flows/filter", auth=None).status_code == 401
    assert (
        "access-control-allow-origin"
        not in records.get("/health", headers={"Origin": "http://a.invalid"}).headers
    )
    assert prefect_server.password_file.stat().st_mode & 0o077 == 0
    assert records.get("/admin/settings").json()["server"]["analytics_enabled"] is False


def test_usage_reports_are_off_even_if_prefect_was_imported_first(records):
    script = """
import os
from prefect import flow
from prefect.settings import Settings, get_current_settings
assert get_current_settings().cloud.enable_orchestration_telemetry
import texstore.flows

class Report:
    summary = list

@texstore.flows.flow
def probe():
    in_a_new_server = Settings().server.analytics_enabled
    in_this_run = get_current_settings().cloud.enable_orchestration_telemetry
    print(in_this_run, in_a_new_server, os.environ["DO_NOT_TRACK"])
    return Report()

probe()
"""
    env = {
        name: value
        for name, value in os.environ.items()
        if not name.endswith(("_TRACK", "_ENABLED", "_TELEMETRY"))
    }
    done = subprocess.run(
        [sys.executable, "-c", script], env=env | {"CI": "true"}, capture_output=True, text=True
    )
    assert done.stdout == "False False 1\n", done.stderr


def test_the_library_never_imports_prefect():
    package = Path(texstore.__file__).parent
    importing = [
        file for file in package.rglob("*.py") if re.search(r"(from|import) prefect", file.read_text("utf-8"))
    ]
    assert [file for file in importing if file.parent.name != "flows"] == []
