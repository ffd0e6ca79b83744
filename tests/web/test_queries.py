import dataclasses
import io

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import texstore
from tests.archives import make_beach
from texstore.store.schema import NO_TIME
from texstore.web import service as limits
from texstore.web.browse import find_largest
from texstore.web.images import ARROW


@pytest.fixture(scope="module")
def opened(seaside):
    return texstore.open(seaside)


def plain(hits):
    assert hits
    return [dataclasses.asdict(hit) | {"distance": pytest.approx(hit.distance, abs=1e-3)} for hit in hits]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"by": "concept", "k": 3},
        {"concept": "sea", "min_confidence": 0.5},
        {"under": "plain", "k": 50},
        {"min_area": 0.1, "max_area": 0.33},
    ],
)
def test_search_gives_what_python_does(client, opened, options):
    hits = client.post("/api/search", json={"region": 1} | options).json()
    assert hits == plain(opened.search(region=1, **options))


def test_date_filters_reach_the_search(client):
    assert client.post("/api/search", json={"region": 1, "taken_from": "2019"}).json() == []
    assert client.get("/api/photos", params={"taken_to": "2019-07"}).json() == {"total": 0, "photos": []}


def test_a_batch_takes_every_kind_of_example(client, opened, seaside):
    vector = opened.features(regions=2)["texture"][0].tolist()
    file, box = seaside.parent / "photos" / "plain" / "large.jpg", [100, 950, 900, 200]
    image = opened.image_of(file)
    examples = [{"region": 0}, {"vector": vector}, {"image": image}, {"image": image, "box": box}]
    wanted = [{"region": 0}, {"vector": vector}, {"like": file}, {"like": file, "box": box}]
    found = client.post("/api/search/batch", json={"queries": examples, "k": 4}).json()
    assert found == [plain(opened.search(**example, k=4)) for example in wanted]


@pytest.mark.parametrize(("box", "concept"), [("0,0,160,32", "sky"), ("0,96,160,32", "sand")])
def test_a_box_in_an_upload_finds_its_surface(client, box, concept):
    file = io.BytesIO()
    Image.fromarray(make_beach(99)[0]).save(file, "JPEG", quality=92)
    options = {"box": box, "k": 3, "min_area": 0.2}
    hits = client.post("/api/search/photo", params=options, content=file.getvalue()).json()
    assert [hit["concept"] for hit in hits] == [concept] * 3


def test_photos_are_listed_by_contents_in_pages(client, opened):
    wanted = opened.find_photos(["sky:20%", "sea"])
    asked = {"contains": ["sky:20%", "sea"], "offset": 2, "limit": 3}
    assert wanted.total >= 6
    assert client.get("/api/photos", params=asked).json() == {
        "total": wanted.total,
        "photos": [dataclasses.asdict(photo) for photo in wanted.photos[2:5]],
    }


@given(st.lists(st.sampled_from([NO_TIME, 0, 1, 2, 9])), st.integers(0, 12), st.integers(1, 12))
def test_a_page_is_that_of_the_whole_sorted_list(keys, offset, limit):
    ties, page = np.random.default_rng(0).permutation(len(keys)), slice(offset, offset + limit)
    keys = np.array(keys, np.int64)
    assert find_largest(keys, ties, page).tolist() == np.lexsort((ties, keys))[::-1][page].tolist()


def test_concepts_have_their_counts_and_colours(client, opened):
    concepts = {concept.pop("name"): concept for concept in client.get("/api/concepts").json()}
    photos = opened.find_photos("sea").total
    assert concepts["sea"] == {"colour": "#1f5fb5", "predicted": True, "photos": photos, "labels": 6}


def test_an_image_lists_its_regions(client, opened):
    image = opened.image_of("beach-2.jpg")
    found = client.get(f"/api/images/{image}").json()
    assert (found["root"], found["path"], found["width"], found["height"]) == (
        "photos",
        "beach-2.jpg",
        160,
        128,
    )
    assert [region["label"] for region in found["regions"]] == ["sky", "sea", "sand"]
    assert [region["box"] for region in found["regions"]] == opened.features(images=image)["box"].tolist()
    assert client.get(f"/api/regions/{found['regions'][1]['region']}").json() == found["regions"][1]


@pytest.mark.parametrize(
    "asked",
    [
        {"regions": [2, 0, 2]},
        {"images": [1, 0], "fields": ["label", "texture"]},
        {"images": [1], "of": "patches"},
        {"patches": [7, 3], "fields": ["wsd"]},
    ],
)
def test_features_are_exact_as_json_and_as_arrow(client, opened, asked):
    wanted = {name: values.tolist() for name, values in opened.features(**asked).items()}
    assert client.post("/api/features", json=asked).json() == wanted
    for options in ({"json": asked | {"format": "arrow"}}, {"json": asked, "headers": {"Accept": ARROW}}):
        assert (
            pa.ipc.open_stream(client.post("/api/features", **options).content).read_all().to_pydict()
            == wanted
        )


def test_too_many_values_are_refused_as_json_but_not_as_arrow(client, opened):
    asked = {"regions": [0] * limits.IDS, "fields": ["scene"]}
    assert "the limit is 2,000,000 as JSON" in client.post("/api/features", json=asked).json()["detail"]
    table = pa.ipc.open_stream(
        client.post("/api/features", json=asked | {"format": "arrow"}).content
    ).read_all()
    assert np.array_equal(table["scene"][-1].values, opened.features(regions=0)["scene"][0])


@pytest.mark.parametrize(
    ("path", "body", "status", "words"),
    [
        ("search", {}, 422, "exactly one"),
        ("search", {"region": 0, "image": 0}, 422, "exactly one"),
        ("search", {"region": 0, "box": [0, 0, 9, 9]}, 422, "needs the image"),
        ("search", {"region": 0, "k": 1001}, 422, "1000"),
        ("search", {"region": 0, "concpet": "sea"}, 422, "concpet"),
        ("search", {"region": 0, "concept": "see"}, 404, "'sea'"),
        ("search", {"region": 0, "taken_from": "May"}, 422, "'May'"),
        ("search", {"region": 10**6}, 404, "no region 1000000"),
        ("search", {"region": True}, 422, "integer"),
        ("search", {"vector": [1, 2]}, 422, "vector"),
        ("search", {"image": 0, "box": [0, 0, 9000, 9]}, 422, "within the photo"),
        ("search", {"like": "beach-0.jpg"}, 422, "like"),
        ("search/batch", {"queries": [{"region": 0}] * 257}, 422, "256"),
        ("search/batch", {"queries": [{"region": 0}] * 30, "k": 1000}, 422, "25,600"),
        ("search/batch", {"queries": [{"image": 0, "box": [0, 0, 9, 9]}] * 17}, 422, "17 boxes"),
        ("features", {"regions": [0], "fields": ["smell"]}, 422, "'smell'"),
        ("features", {"regions": [0] * 10_001}, 422, "10000"),
        ("labels", {"regions": [0], "concept": " "}, 422, "cannot name"),
        ("labels", {"regions": [0]}, 422, "concept"),
        ("labels/undo", {"regions": [0], "version": 999}, 404, "no version 999"),
    ],
)
def test_mistakes_are_explained(client, path, body, status, words):
    reply = client.post(f"/api/{path}", json=body)
    assert reply.status_code == status
    assert words in reply.json()["detail"]


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("search", b'{"vector": [NaN]}'),
        ("search", b'{"region": 0, "under": "\\ud800"}'),
        ("search", b'{"\\ud800": 1}'),
        ("search", b"[" * 100_000),
        ("search", b"\xff"),
        ("search/photo", b""),
        ("search/photo", b"\xff\xd8\xff cut off"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_malformed_bodies_are_explained(client, path, body):
    reply = client.post(f"/api/{path}", content=body, headers={"Content-Type": "application/json"})
    assert reply.status_code in (400, 422)
    assert reply.json()["detail"]


def test_a_form_is_told_how_to_come(client):
    assert "--json" in client.post("/api/search", data={"region": 0}).json()["detail"]
    assert "--data-binary" in client.post("/api/search/photo", files={"file": b"x"}).json()["detail"]
