"""A cluster of plain `dask scheduler` and `dask worker` processes."""

import os
import shutil

import pytest
from distributed import Client, Security

import texstore
from tests.archives import contents, make_archive, run_command
from tests.cluster.processes import Processes
from texstore.errors import PassingError, TexstoreError, UsageError
from texstore.pipeline.cluster.client import Cluster
from texstore.pipeline.cluster.fitness import Needs
from texstore.pipeline.runner import running
from texstore.store.snapshot import Snapshot


def ingest_disturbed(photos, store, address, disturb):
    """Ingest, and call `disturb` once, when the first batch has come back and others are under way."""
    pending = [disturb]

    def progress(what, done, total):
        if what == "Ingesting" and 0 < done < total and pending:
            pending.pop()()

    with running(scheduler=address, progress=progress):
        report = texstore.ingest([photos], store)
    assert not pending
    return report


def pose_as_old_version(folder):
    """A process with this folder on its path takes its texstore for version 0.0.1."""
    (folder / "texstore-0.0.1.dist-info").mkdir()
    (folder / "texstore-0.0.1.dist-info/METADATA").write_text("Name: texstore\nVersion: 0.0.1\n")
    return folder


def test_workers_join_and_leave_in_mid_run_but_an_unfit_one_or_a_lost_scheduler_stops_it(
    processes, many_photos, store
):
    photos, expected = many_photos
    processes.start_scheduler()
    first = processes.start_worker()

    def swap_workers():
        processes.await_workers(processes.start_worker())
        first.terminate()
        first.wait()

    address = processes.await_workers(first)
    assert ingest_disturbed(photos, store, address, swap_workers).added == 60
    assert contents(store) == expected

    latecomers = []

    def add_unfit_worker():
        latecomers.append(processes.start_worker(env={"PYTHONPATH": str(pose_as_old_version(store.parent))}))
        processes.await_workers(*latecomers)

    with pytest.raises(TexstoreError, match=r"Worker \S+ has texstore 0\.0\.1, not"):
        ingest_disturbed(photos, store.with_name("late.zarr"), address, add_unfit_worker)
    latecomers[0].terminate()
    latecomers[0].wait()

    other = store.with_name("other.zarr")
    with pytest.raises(PassingError, match="scheduler is gone"):
        ingest_disturbed(photos, other, address, processes.scheduler.kill)
    kept = contents(other)
    assert kept and kept.items() <= expected.items()


@pytest.fixture(scope="module")
def far_worker(tmp_path_factory):
    """A worker for which /proc/self/cwd, like a mount point on another machine, is another folder."""
    if not os.path.isdir("/proc/self/cwd"):
        pytest.skip("needs Linux's /proc")
    folder = tmp_path_factory.mktemp("far")
    (disk := folder / "disk").mkdir()
    with Processes(folder) as processes:
        processes.start_scheduler()
        yield processes.await_workers(processes.start_worker(cwd=disk, env={"PYTHONPATH": str(disk)})), disk


@pytest.mark.parametrize(
    ("mounted", "complaint"),
    [
        ({"photos", "masks"}, "cannot open the store"),
        ({"store.zarr", "masks"}, "cannot reach the photos"),
        ({"store.zarr", "masks", "empty photos"}, "sees no photos in"),
        ({"store.zarr", "photos"}, "cannot reach the photos: .*masks"),
        ({"store.zarr", "photos", "masks", "old texstore"}, "has texstore 0.0.1, not"),
    ],
)
def test_an_unfit_worker_is_named_before_work_starts(far_worker, tmp_path, monkeypatch, mounted, complaint):
    address, disk = far_worker
    for entry in disk.iterdir():
        entry.unlink() if entry.is_symlink() else shutil.rmtree(entry)
    make_archive(tmp_path / "photos", range(2), masks=tmp_path / "masks")
    for name in mounted & {"photos", "masks", "store.zarr"}:
        (disk / name).symlink_to(tmp_path / name)
    if "empty photos" in mounted:
        (disk / "photos").mkdir()
    if "old texstore" in mounted:
        pose_as_old_version(disk)
    monkeypatch.chdir(tmp_path)
    photos, masks, store = (f"/proc/self/cwd/{name}" for name in ("photos", "masks", "store.zarr"))

    with pytest.raises(TexstoreError, match=rf"Worker tcp://127.0.0.1:\d+ {complaint}"):
        texstore.ingest(photos, store, masks=masks, scheduler=address)
    assert texstore.open(store).status().files == 0


def test_a_worker_with_a_copy_of_the_store_is_refused(far_worker, ingest, store, tmp_path, monkeypatch):
    address, disk = far_worker
    shutil.rmtree(disk / "texstore-0.0.1.dist-info", ignore_errors=True)
    ingest(make_archive(tmp_path / "photos", range(1)))
    shutil.copytree(store, disk / "copied.zarr")
    store.rename(tmp_path / "copied.zarr")
    monkeypatch.chdir(tmp_path)

    with Cluster(scheduler=address) as cluster, pytest.raises(TexstoreError, match="Is it a copy"):
        cluster.start(Needs.of(Snapshot.open("/proc/self/cwd/copied.zarr").handle))
    assert not list((tmp_path / "copied.zarr/drafts").iterdir())


def test_ingest_train_and_classify_run_over_tls(processes, store, tmp_path):
    keys = Security.temporary()
    (tmp_path / "cert.pem").write_text(keys.tls_client_cert)
    (tmp_path / "key.pem").write_text(keys.tls_client_key)
    prefix = "DASK_DISTRIBUTED__COMM__"
    processes.env = {
        f"{prefix}REQUIRE_ENCRYPTION": "True",
        f"{prefix}TLS__CA_FILE": str(tmp_path / "cert.pem"),
    }
    for role in ("SCHEDULER", "WORKER", "CLIENT"):
        for part in ("cert", "key"):
            processes.env[f"{prefix}TLS__{role}__{part.upper()}"] = str(tmp_path / f"{part}.pem")
    processes.start_scheduler("--protocol", "tls")
    worker = processes.start_worker("--protocol", "tls")
    photos = make_archive(tmp_path / "photos", range(8), masks=tmp_path / "masks", height=256)
    address = processes.await_workers(worker)
    assert address.startswith("tls://")
    ingest = ["ingest", photos, "--masks", tmp_path / "masks", "--classes", tmp_path / "classes.txt"]

    with pytest.raises(TexstoreError, match=r"distributed\.comm\.tls"):
        texstore.ingest(photos, store, scheduler=address)

    def run(*command):
        options = ["--store", store, "--scheduler", address, "--json"]
        return run_command(*command, *options, env=os.environ | processes.env)

    assert run(*ingest)["added"] == 8
    assert set(run("train", "--method", "gaussian")["concepts"]) == {"sky", "sea", "sand"}
    assert run("classify")["classified"] == 24


def test_training_and_classifying_are_tasks_on_the_cluster(ingest, store, scheduler, tmp_path):
    photos = make_archive(tmp_path / "photos", range(6), masks=tmp_path / "masks")
    ingest(photos, masks=tmp_path / "masks", classes=tmp_path / "classes.txt")

    with Client(scheduler, set_as_default=False) as client:

        def count_tasks():
            return sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())

        before = count_tasks()
        texstore.train(store, method="gaussian", scheduler=scheduler)
        trained = count_tasks()
        assert texstore.classify(store, scheduler=scheduler).classified == 18
        assert before < trained < count_tasks()


@pytest.mark.parametrize("address", ["tls://me:hunter2@127.0.0.1:8786", "127.0.0.1", "", "tcp://"])
def test_a_bad_address_is_refused_without_its_password(address):
    with pytest.raises(UsageError, match="scheduler's address") as caught:
        Cluster(scheduler=address)
    assert "hunter2" not in str(caught.value)
