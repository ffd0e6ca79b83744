"""Whole photos: the `photo` descriptor, the search by it, and the groups of copies."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageEnhance

import texstore
from tests.archives import run_command
from tests.web.conftest import serving_client
from texstore.descriptors.photo import describe_photo, turn_vectors
from texstore.descriptors.picture import Picture
from texstore.errors import NotReadyError, UsageError
from texstore.pipeline import index as indexing
from texstore.search import index
from texstore.search.copies import group_vectors
from texstore.store.commit import commit

GROUPS = [
    ["2.png", "copy/2.png", "copy/half.jpg"],
    ["5.png", "copy/turned.png"],
    ["black.png", "copy/black.png"],
]


def paint(seed):
    cells = np.random.default_rng(seed).integers(0, 220, (12, 16, 3), np.uint8)
    return Image.fromarray(cells).resize((203, 150), Image.Resampling.BICUBIC)


def shrink(image):
    return ImageEnhance.Brightness(image.reduce(2)).enhance(1.1)


def describe(image):
    return describe_photo(Picture(np.asarray(image)))


def list_paths(groups):
    return sorted(sorted(photo.path for photo in group) for group in groups)


@pytest.fixture(scope="module")
def album(tmp_path_factory, scheduler):
    home = tmp_path_factory.mktemp("album")
    (home / "photos/copy").mkdir(parents=True)
    pictures = {f"{seed}.png": paint(seed) for seed in range(8)}
    pictures |= {name: Image.new("RGB", (64, 64)) for name in ("black.png", "copy/black.png")}
    pictures |= {
        "white.png": Image.new("RGB", (64, 64), "white"),
        "copy/2.png": paint(2),
        "copy/half.jpg": shrink(paint(2)),
        "copy/turned.png": paint(5).transpose(Image.Transpose.ROTATE_90),
        "copy/crop.png": paint(3).crop((1, 29, 163, 149)),
    }
    for name, picture in pictures.items():
        picture.save(home / "photos" / name, quality=70)
    shrink(paint(6)).save(home / "new.jpg", quality=70)
    texstore.ingest(home / "photos", home / "store", scheduler=scheduler)
    return home


def test_turned_vectors_equal_those_of_turned_pixels():
    turned = turn_vectors(describe(paint(0)))
    for way in Image.Transpose:
        assert np.linalg.norm(turned - describe(paint(0).transpose(way)), axis=1).min() < 1e-3


@pytest.mark.parametrize("shape", [(1, 1), (1, 800), (800, 3)])
def test_any_size_gives_a_unit_vector(shape):
    pixels = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)
    assert np.linalg.norm(describe(pixels)) == pytest.approx(1)


def test_thousands_of_equal_vectors_make_one_group():
    assert len(set(group_vectors(np.tile(describe(paint(0)), (3000, 1))))) == 1
    assert len(group_vectors(np.zeros((0, 100), np.float16))) == 0


def test_blank_pictures_are_in_no_group():
    y, x = np.mgrid[-1:1:240j, -1:1:320j]
    noise = np.random.default_rng(0).normal(100, 5, x.shape)
    planes = [0 * x, 0 * x + 255, 128 + 60 * y + 40 * x, 220 * np.exp(-(x**2 + y**2) / 2), noise] * 2
    vectors = np.array([describe(np.stack([plane] * 3, axis=2).astype(np.uint8)) for plane in planes])
    assert len(set(group_vectors(vectors))) == len(planes)


@pytest.mark.parametrize("indexed", [False, True])
def test_a_search_finds_copies_of_every_kind(album, store, monkeypatch, indexed):
    shutil.copytree(album / "store", store)
    if indexed:
        for module, name, value in [(indexing, "LARGE", 8), (indexing, "SHORT", 8), (index, "FEW", 1)]:
            monkeypatch.setattr(module, name, value)
        assert {one.by: one.method for one in texstore.index(store).spaces}["photo"] == "faiss"
    opened = texstore.open(store)

    def copies_of(name, **options):
        hits = opened.search(album / name, by="photo", k=20, **options)
        assert [hit.distance for hit in hits] == sorted(hit.distance for hit in hits)
        assert len({hit.image for hit in hits}) == len(hits) == 13 - len(options)
        return [hit.path for hit in hits if hit.copy]

    assert copies_of("new.jpg") == ["6.png"]
    assert copies_of("photos/5.png") == ["5.png", "copy/turned.png"]
    assert copies_of("photos/3.png", other_photos=True) == ["copy/crop.png"]
    assert copies_of("photos/copy/crop.png", other_photos=True) == ["3.png"]
    assert copies_of("photos/white.png") == ["white.png"]
    by_path = opened.search("5.png", by="photo", k=1, under="copy")
    assert (by_path[0].path, by_path.example_box) == ("copy/turned.png", [0, 0, 203, 150])


def test_similar_photos_follow_the_copies(album, store, scheduler, monkeypatch):
    def of_regions(picture, regions):
        return [picture.pixels[regions.numbers == n].mean(axis=0) + 1 for n in range(1, regions.count + 1)]

    shutil.copytree(album / "store", store)
    tint = texstore.FeatureSet("tint", 1, 3, compute=of_regions, semantic=True)
    texstore.backfill(store, [tint], scheduler=scheduler)
    opened = texstore.open(store)

    def point(image):
        regions = opened.features(images=image, fields=["tint", "area"])
        mean = regions["area"] @ regions["tint"]
        return mean / np.linalg.norm(mean)

    hits = opened.search("5.png", by="photo", k=20)
    assert [(hit.path, hit.copy) for hit in hits[:2]] == [("5.png", True), ("copy/turned.png", True)]
    gaps = [1 + np.linalg.norm(point(hit.image) - point(hits[0].image)) for hit in hits[2:]]
    assert [hit.distance for hit in hits[2:]] == pytest.approx(sorted(gaps), abs=1e-4)
    assert [hit.copy for hit in hits[2:]] == [False] * 11
    # A new photo cannot get a set that is not installed, but its copies are still found.
    assert opened.search(album / "new.jpg", by="photo")[0].path == "6.png"

    monkeypatch.setattr(indexing, "LARGE", 8)
    monkeypatch.setattr(indexing, "SHORT", 8)
    assert {one.by: one.method for one in texstore.index(store).spaces}["similar photos"] == "faiss"
    indexed = texstore.open(store).search("5.png", by="photo", k=20)
    assert [hit.distance for hit in indexed] == pytest.approx([hit.distance for hit in hits], abs=2e-3)
    texstore.backfill(store, drop=["tint"])
    assert not any("tint" in role for role in texstore.open(store).snapshot.manifest.objects)


def test_groups_hold_identical_and_edited_copies(album):
    opened = texstore.open(album / "store")
    found = opened.copies()
    assert (list_paths(found.groups), found.total, found.blank, found.lacking) == (GROUPS, 3, 2, 0)
    assert found.groups[0][-1].path == "copy/half.jpg"
    assert [0 < photo.distance < 0.35 for photo in found.groups[0]] == [False, False, True]
    assert opened.copies(offset=1, limit=1).groups == found.groups[1:2]
    assert opened.copies(under="copy").total == 3 and opened.copies(offset=5).groups == []


def test_the_command_line_and_http_give_the_same(album):
    store = ["--store", album / "store"]
    groups = run_command("copies", *store, "--json")["groups"]
    assert sorted(sorted(photo["path"] for photo in group) for group in groups) == GROUPS
    printed = run_command(
        "search", "--by", "photo", "--like", "2.png", "--other-photos", "-k", 1, *store
    ).stdout
    assert printed.split()[1:] == ["photos/copy/half.jpg", "copy"]
    with serving_client(album / "store") as client:
        assert client.get("/api/copies").json()["groups"] == groups
        sets = {one["name"]: one["level"] for one in client.get("/api/search/sets").json()}
        assert (
            sets.items()
            >= {"photo": "image", "texture": "region", "wsd": "patch", "concept": "region"}.items()
        )
        data = (album / "new.jpg").read_bytes()
        reply = client.post("/api/search/photo?by=photo", content=data)
        assert (reply.json()[0]["path"], reply.headers["texstore-example-box"]) == ("6.png", "0,0,102,75")
        reply = client.post("/api/search/photo?per_photo=1", content=(album / "photos/1.png").read_bytes())
        assert reply.headers["texstore-example-box"] == ",".join(map(str, reply.json()[0]["box"]))
        assert len({hit["image"] for hit in reply.json()}) == 10


def test_a_store_without_the_set_works_and_is_told_how_to_gain_it(album, store, ingest, scheduler, tmp_path):
    def forget(change):
        del change.manifest.sets["photo"], change.manifest.tables["features/photo"]

    commit(texstore.open(shutil.copytree(album / "store", store)).snapshot, "forget", forget)
    with pytest.raises(NotReadyError, match="texstore backfill photo"):
        texstore.open(store).search(region=0, by="photo")
    (tmp_path / "more").mkdir()
    paint(20).save(tmp_path / "more/20.png")
    for _ in range(2):  # before and after an ingest has listed the set
        report, found = texstore.verify(store), texstore.open(store).copies()
        assert report.ok and "texstore backfill photo" in report.advice[0]
        assert list_paths(found.groups) == [["2.png", "copy/2.png"], GROUPS[2]] and found.lacking == 13
        assert ingest(tmp_path / "more").lacking == {"photo": 13}
    texstore.backfill(store, ["photo"], scheduler=scheduler)
    assert list_paths(texstore.open(store).copies().groups) == GROUPS


def test_a_gap_whose_photo_is_out_of_reach_does_not_fail_a_repair(store, ingest, scheduler, tmp_path):
    for seed, name in enumerate(["old", "new"]):
        (tmp_path / name).mkdir()
        paint(seed).save(tmp_path / name / "a.png")
    paint(2).save(tmp_path / "old/b.png")
    ingest(tmp_path / "old")
    commit(
        texstore.open(store).snapshot, "forget", lambda change: change.manifest.tables.pop("features/photo")
    )
    ingest(tmp_path / "new")
    (tmp_path / "old/a.png").unlink()
    (part,) = texstore.open(store).snapshot.parts("features/photo")
    Path(store, part.key, "values/c.0.0").unlink()
    report = texstore.verify(store, repair=True, scheduler=scheduler)
    assert report.ok and report.repaired and texstore.open(store).status().sets["photo"] == 2


def test_a_large_tiff_is_searched_by_its_stored_reduction(store, ingest, tmp_path):
    (tmp_path / "maps").mkdir()
    paint(0).convert("L").resize((4200, 4000)).save(path := tmp_path / "maps/wide.tif")
    ingest(path.parent, size="full")
    path.write_bytes(b"not read")
    opened = texstore.open(store)
    assert opened.search(path, by="photo")[0].copy
    assert opened.search(path, box=(2000, 0, 200, 200)).example_box == [2000, 0, 200, 200]
    with pytest.raises(UsageError, match="patches of wsd"):
        opened.search(path, box=(2000, 0, 200, 200), by="wsd")
