import dataclasses
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from prometheus_client.parser import text_string_to_metric_families

import texstore
from tests.archives import make_archive
from tests.cluster.processes import wait_for
from texstore.store.labels import active_labels, follow_renames
from texstore.web import activity


def paths_found(client):
    return {hit["path"] for hit in client.post("/api/search", json={"image": 0, "k": 1000}).json()}


def finish_retraining(client):
    while (progress := client.get("/api/retrain").json())["state"] == "running":
        time.sleep(0.05)
    return progress


def test_the_server_follows_a_store_from_before_it_exists(tmp_path, store, ingest, serve):
    client = serve(store)
    assert client.get("/health").json() == {"status": "ok", "store": False}
    assert "texstore_store_images 0.0" in client.get("/metrics").text
    reply = client.post("/api/search", json={"region": 0})
    assert (reply.status_code, "texstore ingest" in reply.text) == (409, True)
    assert not store.exists()

    photos = make_archive(tmp_path / "photos", [0])
    ingest(photos)
    assert paths_found(client) == {"beach-0.jpg"}
    assert client.post("/api/retrain").status_code == 409

    ingest(make_archive(photos, [1]))
    assert paths_found(client) == {"beach-0.jpg", "beach-1.jpg"}

    (photos / "beach-1.jpg").unlink()
    ingest(photos)
    assert paths_found(client) == {"beach-0.jpg"}
    assert client.get("/api/images/1/thumbnail").status_code == 404

    shutil.rmtree(store)
    ingest(make_archive(tmp_path / "others", [5]))
    assert paths_found(client) == {"beach-5.jpg"}


def test_status_and_failures_are_the_stores(client, seaside):
    opened = texstore.open(seaside)
    assert client.get("/api/status").json().items() >= dataclasses.asdict(opened.status()).items()
    assert client.get("/api/failures").json() == {"total": 1, "failures": opened.failures()}
    assert client.get("/api/failures?offset=1").json() == {"total": 1, "failures": []}


def read_metrics(client):
    return {
        (sample.name.removeprefix("texstore_"), *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(client.get("/metrics").text)
        for sample in family.samples
    }


def test_status_and_metrics_tell_of_lost_photos_and_sources(tmp_path, store, ingest, serve):
    photos = make_archive(tmp_path / "photos", range(3))
    ingest(photos)
    texstore.classify(store)
    (photos / "beach-0.jpg").unlink()
    ingest(make_archive(photos, [3]))
    client = serve(store)
    status, metrics = client.get("/api/status").json(), read_metrics(client)
    assert (status["problems"], status["missing_photos"]) == ([], ["photos/beach-0.jpg"])
    assert [(one["state"], one["photos"], one["missing"]) for one in status["sources"]] == [
        ("reachable", 3, 1)
    ]
    model = status["model_in_use"]
    assert (model["origin"], model["unclassified"], model["up_to_date"]) == ("starter", 1, True)
    assert (
        metrics["source_reachable", "photos"]
        == metrics[("store_missing",)]
        == metrics[("store_unclassified",)]
        == 1
    )

    photos.rename(tmp_path / "unmounted")
    wait_for(lambda: read_metrics(client)["source_reachable", "photos"] == 0)
    assert "photos cannot be reached" in client.get("/api/status").json()["problems"][0]
    photos.mkdir()  # as a mount point with nothing mounted
    wait_for(lambda: "None of its photos" in client.get("/api/status").json()["sources"][0]["reason"])


def test_a_source_that_hangs_holds_up_no_request_and_takes_one_thread(serve, seaside, monkeypatch):
    release, calls = threading.Event(), []
    monkeypatch.setattr(activity, "_has_photos", lambda *place: calls.append(place) or release.wait())
    monkeypatch.setattr(activity, "WAIT_SECONDS", 0.01)
    monkeypatch.setattr(activity, "HUNG_SECONDS", 0)
    client = serve(seaside)
    states = [client.get("/api/status").json()["sources"][0]["state"] for _ in range(3)]
    release.set()
    assert (states, len(calls)) == (["unreachable"] * 3, 1)


def test_a_box_keeps_its_label_beside_those_of_the_regions_in_it(copy, serve):
    client, image = serve(copy), texstore.open(copy).image_of("plain/large.jpg")
    place = {"image": image, "box": [100, 200, 400, 900]}
    read = lambda: [(one["box"], one["label"]) for one in client.get(f"/api/images/{image}").json()["boxes"]]  # noqa: E731
    first = client.post("/api/labels", json={"boxes": [place], "concept": "Bark"}).json()
    regions = [one["region"] for one in client.get(f"/api/images/{image}").json()["regions"]]
    client.post("/api/labels", json={"regions": regions, "concept": "sky"})
    assert read() == [(place["box"], "Bark")]
    assert client.get("/api/status").json()["unplaced_labels"] == 0

    second = client.post("/api/labels", json={"boxes": [place], "concept": None}).json()
    assert (second["changed"], read()) == (1, [])
    assert client.post("/api/labels", json={"boxes": [place], "concept": None}).json()["changed"] == 0
    client.post("/api/labels/undo", json=second["undo"])
    assert read() == [(place["box"], "Bark")]
    redo = client.post("/api/labels/undo", json=first["undo"]).json()["undo"]
    assert read() == []
    client.post("/api/labels", json={"boxes": [place], "concept": "moss"})
    assert client.post("/api/labels/undo", json=redo).status_code == 409
    outside = {"boxes": [{"image": image, "box": [1500, 0, 200, 9]}], "concept": "moss"}
    assert "1600×1200" in client.post("/api/labels", json=outside).json()["detail"]


def test_undoing_a_rename_gives_later_drawings_the_former_name(copy, serve):
    client = serve(copy)
    undo = client.post("/api/concepts/rename", json={"concept": "sand", "to": "grit"}).json()["undo"]
    assert client.post("/api/labels/undo", json=undo).json()["changed"] == 6
    assert client.get("/api/labels?concept=sand").json()["total"] == 6
    assert follow_renames(texstore.open(copy).snapshot, "sand", "sand")[0] == "sand"


def test_damage_is_explained(copy, serve):
    for part in texstore.open(copy).snapshot.parts("maps"):
        shutil.rmtree(copy / part.key)
    reply = serve(copy).get("/api/images/0/outlines")
    assert (reply.status_code, "texstore verify" in reply.text) == (424, True)


def test_clients_cannot_add_metric_series(serve, seaside):
    client = serve(seaside)
    for number in range(3):
        client.get(f"/api/images/{number}")
        client.get(f"/nowhere/{number}")
        client.request("X" * (number + 1), "/api/status")
    families = {one.name: one for one in text_string_to_metric_families(client.get("/metrics").text)}
    counts = {
        (sample.labels["route"], sample.labels["status"]): sample.value
        for sample in families["texstore_http_requests"].samples
    }
    assert counts == {("get_image", "200"): 3, ("none", "404"): 3, ("get_status", "405"): 3}
    assert families["texstore_store_images"].samples[0].value == 8


def test_undo_restores_labels_with_their_sources(copy, serve):
    def labels_in_force():
        snapshot = texstore.open(copy).snapshot
        rows = snapshot.records(
            "labels", active_labels(snapshot), ("region", "name", "source", "time", "shape")
        )
        return {row.pop("region"): row | {"id": None} for row in rows}

    client, opened, before = serve(copy), texstore.open(copy), labels_in_force()
    regions = [
        int(opened.features(images=opened.image_of(path))["region"][0])
        for path in ("beach-0.jpg", "plain/large.jpg")
    ]
    first = client.post("/api/labels", json={"regions": regions, "concept": " SEA "}).json()
    assert [region["label"] for region in first["regions"]] == ["sea", "sea"]
    listed = client.get("/api/labels", params={"concept": "sea", "limit": 2}).json()
    assert (listed["total"], {region["region"] for region in listed["regions"]}) == (8, set(regions))

    second = client.post("/api/labels", json={"regions": regions, "concept": None}).json()
    assert labels_in_force().keys() == before.keys() - {regions[0]}
    for change, labels in ((second, ["sea", "sea"]), (first, ["sky", ""])):
        undone = client.post("/api/labels/undo", json=change["undo"]).json()
        assert [region["label"] for region in undone["regions"]] == labels
    assert labels_in_force() == before


def test_undo_refuses_when_someone_else_has_labelled_since(copy, serve):
    client = serve(copy)
    undo = client.post("/api/labels", json={"regions": [0], "concept": "fog"}).json()["undo"]
    texstore.open(copy).label(0, "mist")
    reply = client.post("/api/labels/undo", json=undo)
    assert (reply.status_code, "'mist'" in reply.text) == (409, True)
    assert texstore.open(copy).features(regions=[0])["label"] == ["mist"]


def test_labels_given_at_once_are_all_kept(copy, serve):
    client, opened = serve(copy), texstore.open(copy)
    regions = opened.regions.region.values[:8].tolist()

    def label(region):
        return client.post("/api/labels", json={"regions": [region], "concept": f"c{region}"}).status_code

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(label, regions)) == {200}
    assert opened.refresh().features(regions=regions)["label"].tolist() == [
        f"c{region}" for region in regions
    ]


def test_retraining_runs_once_at_a_time_and_then_classifies(copy, serve, scheduler):
    client = serve(copy, scheduler=scheduler)
    sand = [region["region"] for region in client.get("/api/labels?concept=sand").json()["regions"]]
    client.post("/api/labels", json={"regions": sand, "concept": "grit"})
    assert [client.post("/api/retrain").status_code for _ in range(2)] == [202, 409]
    progress = finish_retraining(client)
    assert (progress["state"], progress["run"], progress["learned"]) == ("done", 1, ["grit"]), progress
    assert set(texstore.open(copy).features(regions=sand)["concept"]) == {"grit"}


def test_a_failed_retraining_says_why_and_can_be_tried_again(copy, serve):
    client = serve(copy)
    for part in texstore.open(copy).snapshot.parts("maps"):
        shutil.rmtree(copy / part.key)
    for run in (1, 2):
        assert client.post("/api/retrain").status_code == 202
        progress = finish_retraining(client)
        assert (progress["state"], progress["run"]) == ("failed", run)
        assert "texstore verify" in progress["report"][0]
