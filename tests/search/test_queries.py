import io
import pickle
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import texstore
from tests.archives import make_beach, run_command, save
from texstore.descriptors.texture_space import spread
from texstore.errors import InputError, NotFoundError, NotReadyError, UsageError
from texstore.models import gather_regions, load_model
from texstore.search.queries import MAX_BATCH, MAX_K, Query
from texstore.search.whitening import load_default
from texstore.store.commit import commit

PHOTO = "trips/2019/coast/a.jpg"


def ids(hits):
    return [hit.region for hit in hits]


def largest_region(store, photo):
    regions = store.features(images=store.image_of(photo), fields=["area"])
    return regions["region"][regions["area"].argmax()]


@pytest.mark.parametrize("by", ["texture", "concept"])
def test_hits_are_the_nearest_regions_with_their_own_fields(named, by):
    regions, images = named.regions, named.images
    if by == "texture":
        points = load_default().apply(spread(regions.texture.values))
    else:
        model = load_model(named.snapshot)
        points = model.classifier.embed(
            gather_regions(named.snapshot, named.snapshot.live_layouts, model.sets)
        )
    for at in (0, 7, len(points) - 1):
        distances = np.linalg.norm(points - points[at], axis=1)
        hits = named.search(region=regions.region.values[at], by=by, k=9)
        assert ids(hits) == regions.region.values[np.argsort(distances)[:9]].tolist()
        assert [hit.distance for hit in hits] == pytest.approx(np.sort(distances)[:9], rel=1e-3, abs=1e-4)
        for hit in hits:
            row, image = regions.sel(region=hit.region), images.sel(image=hit.image)
            assert (hit.image, hit.box) == (row.image, row.box.values.tolist())
            assert (hit.root, hit.path) == (image.root, image.path)
            assert hit.label == (row.label.item() or None)
            assert (hit.concept, hit.confidence) == (
                (hit.label, 1) if hit.label else (row.concept, row.confidence)
            )


def test_regions_for_training_only_are_never_hits(named):
    assert named.snapshot.rows("regions") > named.regions.sizes["region"]
    assert sorted(ids(named.search(region=0, k=MAX_K))) == named.regions.region.values.tolist()


def test_a_stored_photo_is_found_however_it_is_given(named, archive, tmp_path):
    data = (archive / PHOTO).read_bytes()
    (tmp_path / "copy.jpg").write_bytes(data)
    commented = data[:2] + b"\xff\xfe\x00\x04hi" + data[2:]
    expected = named.search(region=largest_region(named, archive / PHOTO))
    assert expected[0].distance == 0
    for like in (archive / PHOTO, tmp_path / "copy.jpg", data, commented, PHOTO, "2019/coast/a.jpg"):
        assert named.search(like) == expected


def test_an_unknown_photo_is_described_as_ingest_would(copy, ingest, tmp_path):
    store = copy("named")
    photo = save(make_beach(77, 384, 320)[0], tmp_path / "new" / "x.png")
    before = {by: store.search(photo, by=by, k=5) for by in ("texture", "concept")}
    ingest(photo.parent)
    store = store.refresh()
    for by, expected in before.items():
        first, *rest = store.search(photo, by=by, k=MAX_K)
        assert (first.path, first.distance) == ("x.png", 0)
        rest = [hit for hit in rest if hit.image != first.image][:5]
        assert ids(rest) == ids(expected)
        assert [hit.distance for hit in rest] == pytest.approx([hit.distance for hit in expected], rel=1e-3)


def test_a_photo_that_changed_since_ingest_is_taken_as_it_is_now(ingest, store, tmp_path):
    for seed in (1, 2):
        save(make_beach(seed)[0], tmp_path / "photos" / f"{seed}.png")
    ingest(tmp_path / "photos")
    save(make_beach(2)[0], tmp_path / "photos" / "1.png")
    assert texstore.open(store).search(tmp_path / "photos" / "1.png")[0].path == "2.png"


@pytest.mark.parametrize("by", ["texture", "concept"])
def test_a_box_is_in_the_upright_originals_pixels(named, by):
    pixels = make_beach(50, 384, 320)[0]
    upright, turned, exif = io.BytesIO(), io.BytesIO(), Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(pixels).save(upright, "png")
    Image.fromarray(np.rot90(pixels)).save(turned, "png", exif=exif)
    for concept, box in {"sky": (0, 0, 384, 90), "sea": "0, 132, 384, 70", "sand": [0, 250, 384, 70]}.items():
        for photo in (upright, turned):
            assert [hit.concept for hit in named.search(photo.getvalue(), box=box, by=by, k=3)] == [
                concept
            ] * 3
    for box in ((383, 319, 1, 1), (0, 0, 384, 320)):
        assert np.isfinite(named.search(upright.getvalue(), box=box, by=by)[0].distance)


def test_a_raw_vector_finds_its_region(named):
    stored = named.features(regions=3)
    assert ids(named.search(vector=stored["texture"][0].tolist())) == ids(named.search(region=3))
    assert named.search(vector=stored["scene"], by="concept")[0].concept == stored["concept"][0]


def test_a_batch_gives_what_its_queries_give_alone(named, archive):
    vector = named.features(regions=3)["texture"]
    queries = [{"region": 2}, {"like": archive / PHOTO, "box": (9, 9, 99, 99)}, {"vector": vector}]
    found = named.search_many([Query(**query) for query in queries], k=4, concept="sea")
    assert [ids(hits) for hits in found] == [
        ids(named.search(**query, k=4, concept="sea")) for query in queries
    ]
    assert named.search_many([]) == []


def test_the_example_comes_first_among_identical_regions(ingest, store, tmp_path):
    for width in range(64, 104):
        save(np.full((64, width, 3), 90, np.uint8), tmp_path / "flat" / f"{width}.png")
    ingest(tmp_path / "flat")
    opened = texstore.open(store)
    for region in (0, 30, 39):
        hits = opened.search(region=region, k=3)
        assert hits[0].region == region and len(set(ids(hits))) == 3 and hits[-1].distance < 1e-5


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({}, UsageError, "one example"),
        ({"region": 1, "vector": [1]}, UsageError, "region and vector"),
        ({"region": 1, "box": (0, 0, 5, 5)}, UsageError, "needs the photo"),
        ({"region": -1}, NotFoundError, "no region -1"),
        ({"region": 10**30}, NotFoundError, "no region"),
        ({"region": 1.5}, UsageError, "whole number"),
        ({"region": 1, "k": 0}, UsageError, "from 1 to 1,000"),
        ({"region": 1, "k": MAX_K + 1}, UsageError, "from 1 to 1,000"),
        ({"region": 1, "by": "colour"}, UsageError, "'colour'"),
        ({"like": "nowhere.jpg"}, InputError, "no such file"),
        ({"like": "https://example.invalid/a.jpg"}, UsageError, "Save the photo"),
        ({"like": "."}, InputError, "folder"),
        ({"like": b"not a photo"}, InputError, "the example"),
        ({"like": np.zeros(3)}, UsageError, "ndarray"),
        ({"like": PHOTO, "box": "1,2,3"}, UsageError, "four numbers"),
        ({"like": PHOTO, "box": (0, 0, 0, 9)}, UsageError, "at least 1 pixel"),
        ({"like": PHOTO, "box": (np.nan, 0, 9, 9)}, UsageError, "nan"),
        ({"like": PHOTO, "box": (300, 0, 100, 9)}, UsageError, "384×320"),
        ({"vector": np.ones(128)}, UsageError, "129 values"),
        ({"vector": ["a"]}, UsageError, "129 numbers"),
        ({"vector": np.r_[np.ones(128), np.nan]}, UsageError, "Value 128 .* nan"),
        ({"vector": -np.ones(129)}, UsageError, "negative"),
    ],
)
def test_a_bad_query_says_what_is_wrong(named, options, error, words):
    with pytest.raises(error, match=words):
        named.search(**options)


def test_a_batch_has_a_limit(named):
    with pytest.raises(UsageError, match="1,001 queries"):
        named.search_many([Query(region=0)] * (MAX_BATCH + 1))


def test_a_store_with_no_region_gives_no_hit(ingest, store, tmp_path):
    (tmp_path / "empty").mkdir()
    ingest(tmp_path / "empty")
    opened = texstore.open(store)
    assert opened.search(vector=np.ones(129)) == []
    assert opened.find_photos().total == 0


def test_a_store_that_has_searched_can_be_sent_to_a_worker(named):
    assert pickle.loads(pickle.dumps(named)).search(region=1) == named.search(region=1)


def test_the_command_line(archive, named):
    def search(*arguments, **options):
        return run_command("search", "--store", archive / "named", *arguments, **options)

    assert search("--like", archive / PHOTO, "-k", 2, "--json") == [
        vars(hit) for hit in named.search(PHOTO, k=2)
    ]
    batch = search("--region", 1, "--region", 2, "--concept", "SEA", "--by", "concept", "--json")
    assert [{hit["concept"] for hit in hits} for hits in batch] == [{"sea"}, {"sea"}]
    listed = search("--contains", "sky:20%", "--contains", "sea", "--under", "2019", "-k", 2).stdout
    assert "1 to 2 of 3 matching photos" in listed
    assert "--like FILE" in search(status=2).stderr


def test_searching_by_a_stored_photo_loads_no_heavy_library(archive):
    script = "import sys, texstore; texstore.open(sys.argv[1]).search(sys.argv[2]); print(*sys.modules)"
    loaded = subprocess.check_output(
        [sys.executable, "-c", script, archive / "named", archive / PHOTO], text=True
    )
    assert not {"numba", "faiss", "xarray", "pandas", "dask", "scipy", "PIL"} & set(loaded.split())


def test_regions_that_await_a_backfill_are_found_once_it_is_done(copy, scheduler):
    store = copy("labelled")
    expected = store.search(region=0, k=MAX_K)
    texture = store.snapshot.parts("features/texture")
    commit(store.snapshot, "cut", lambda change: change.manifest.tables["features/texture"].pop())
    waiting = texstore.open(store.snapshot.storage.url)
    assert ids(waiting.search(region=0, k=MAX_K)) == [one for one in ids(expected) if one < texture[-1].start]
    with pytest.raises(NotReadyError, match="texstore backfill"):
        waiting.search(region=max(ids(expected)))
    texstore.backfill(store.snapshot.storage.url, scheduler=scheduler)
    assert ids(waiting.refresh().search(region=0, k=MAX_K)) == ids(expected)


def test_before_any_model_the_starter_compares_concepts(archive):
    hits = texstore.open(archive / "labelled").search(
        archive / PHOTO, box=(0, 0, 384, 90), by="concept", under="drawn"
    )
    assert hits[0].label == "sky"


def test_a_model_of_patch_features_compares_concepts(copy, archive, scheduler):
    url = copy("labelled").snapshot.storage.url
    texstore.backfill(url, ["wsd-ycbcr-8"], scheduler=scheduler)
    texstore.train(url, method="gaussian", scheduler=scheduler)
    store = texstore.open(url)
    hits = store.search(archive / PHOTO, box=(0, 0, 384, 90), by="concept", under="drawn", k=MAX_K)
    assert hits[0].label == "sky" and np.isfinite([hit.distance for hit in hits]).all()
    with pytest.raises(UsageError, match="one vector cannot give"):
        store.search(vector=np.ones(33), by="concept")
