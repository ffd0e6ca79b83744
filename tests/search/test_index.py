"""The FAISS index, on a store of a few thousand regions with its thresholds scaled down to match."""

import shutil
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import texstore
from benchmarks.synthetic import build_store
from tests.archives import make_archive, run_command
from texstore.backends import open_storage
from texstore.errors import NotFoundError
from texstore.pipeline import index as indexing
from texstore.pipeline.index import index_store, update_index
from texstore.pipeline.runner import Runner, running
from texstore.search import cells, index
from texstore.search.index import find_build
from texstore.search.queries import MAX_K, Query
from texstore.search.spaces import name_space
from texstore.store.cleanup import DAY, clean_up
from texstore.store.commit import commit


@pytest.fixture(autouse=True)
def small_thresholds(monkeypatch):
    monkeypatch.setattr(indexing, "LARGE", 2048)
    monkeypatch.setattr(indexing, "LARGE_FOR_MODEL", 2048)
    monkeypatch.setattr(indexing, "SHORT", 64)
    monkeypatch.setattr(indexing, "LONG", 1024)
    monkeypatch.setattr(index, "FEW", 100)
    monkeypatch.setattr(cells, "LEAST_ROWS", 1)
    monkeypatch.setattr(cells, "MATCHES_PER_HIT", 1)
    monkeypatch.setattr(cells, "MATCHES_PER_ROOT", 15)


@pytest.fixture(scope="module")
def unindexed(archive, tmp_path_factory, scheduler):
    home = tmp_path_factory.mktemp("large")
    real = shutil.copytree(archive / "plain", home / "real")
    (model,) = (archive / "named" / "objects").iterdir()
    texstore.classify(real, model=model, min_confidence=0, scheduler=scheduler)
    snapshot = texstore.open(real).snapshot
    build_store(real, home / "store", 3000 * snapshot.rows("images") // snapshot.rows("regions"))
    return home / "store"


@pytest.fixture
def large(unindexed, store):
    return texstore.Store(update_index(texstore.open(shutil.copytree(unindexed, store)).snapshot, Runner()))


def build_of(store, by="texture"):
    return find_build(store.snapshot.manifest, name_space(store.snapshot, by))


def exact_distances(store, by, region):
    regions = store.regions.region.values
    points = index.open_built_space(store.snapshot, by, build_of(store, by)).place(store.snapshot, regions)
    distances = np.linalg.norm(points - points[regions == region], axis=1)
    return dict(zip(regions.tolist(), distances.tolist(), strict=True))


def rank(store, **options):
    found = store.search_many([Query(region=region) for region in range(0, 2900, 97)], **options)
    return [[hit.region for hit in hits] for hits in found]


def overlap(first, second):
    return np.mean([len(set(one) & set(other)) / len(one) for one, other in zip(first, second, strict=True)])


def without_segments(store):
    def drop(change):
        for role in [role for role in change.manifest.objects if role[-1].isdigit() and "index/" in role]:
            del change.manifest.objects[role]

    return texstore.Store(commit(store.snapshot, "drop", drop)[0])


def test_it_agrees_with_exact_search_under_any_filter(large):
    assert sum(stop - start for start, stop in build_of(large).segments) > 2900
    exact = without_segments(large)
    for filters in (
        {},
        {"concept": "sand"},
        {"taken_to": 2016},
        {"under": "2018"},
        {"min_area": 0.2, "under": "2018"},
    ):
        found, expected = rank(large, **filters), rank(exact, **filters)
        assert list(map(len, found)) == list(map(len, expected))
        assert overlap(expected, found) >= 0.95
    assert len(large.search(region=0, k=MAX_K)) == MAX_K


@pytest.mark.parametrize("by", ["texture", "concept"])
def test_distances_are_those_of_the_stored_features(large, by):
    assert build_of(large, by).segments
    expected = exact_distances(large, by, 1500)
    hits = large.search(region=1500, by=by, k=300)
    assert hits[0].region == 1500
    scale = max(expected.values())
    assert [hit.distance for hit in hits] == pytest.approx(
        [expected[hit.region] for hit in hits], abs=scale / 500
    )


def test_it_follows_additions_and_removals(large, ingest, tmp_path, monkeypatch):
    def paths(store):
        found = {hit.path for hit in store.search(tmp_path / "example.jpg", under="new", k=MAX_K)}
        assert (store.search(tmp_path / "example.jpg")[0].path == "beach-60.jpg") == ("beach-60.jpg" in found)
        return len(found)

    photos = make_archive(tmp_path / "new", range(60, 76))
    shutil.copy(photos / "beach-60.jpg", tmp_path / "example.jpg")
    large.searcher.warm()
    with monkeypatch.context() as patch:
        patch.setattr("texstore.pipeline.ingest.backfill.update_index", lambda snapshot, runner: snapshot)
        ingest(photos)
    ahead = large.refresh()
    assert build_of(ahead) == build_of(large) and paths(ahead) == 16
    update_index(ahead.snapshot, Runner())
    indexed = ahead.refresh()
    assert max(build_of(indexed).segments) > max(build_of(large).segments) and paths(indexed) == 16
    assert build_of(indexed).basis == build_of(large).basis
    gone = indexed.search(tmp_path / "example.jpg")[0].region
    assert gone < max(build_of(indexed).segments)[1]
    (photos / "beach-60.jpg").unlink()
    ingest(photos)
    assert paths(indexed.refresh()) == 15 and paths(indexed) == 16
    with pytest.raises(NotFoundError, match="not in the results"):
        indexed.refresh().search(region=gone)
    shutil.copy2(tmp_path / "example.jpg", photos / "beach-60.jpg")
    ingest(photos)
    assert paths(indexed.refresh()) == 16


def test_a_newer_version_reads_no_piece_again(large, monkeypatch):
    expected = rank(large)
    monkeypatch.setattr(index, "read_arrays", None)
    assert rank(large.label(0, "snow")) == expected


@pytest.mark.parametrize("piece", ["whitening", "cells", "segment"])
@pytest.mark.parametrize("harm", ["flip", "delete", "unlist"])
def test_damage_is_bypassed_and_then_repaired(large, store, piece, harm):
    expected, build = rank(large), build_of(large)
    key = build.segments[0, 1024] if piece == "segment" else getattr(build, piece)
    if harm == "unlist":
        (role,) = [role for role, listed in build.roles().items() if listed == key]
        commit(large.snapshot, "repair", lambda change: change.manifest.objects.pop(role))
    elif harm == "delete":
        (store / key).unlink()
    else:
        data = bytearray((store / key).read_bytes())
        data[len(data) // 2] ^= 64
        (store / key).write_bytes(data)
    assert overlap(expected, rank(texstore.open(store))) >= 0.95
    assert index_store(store, Runner()).changed
    assert not index_store(store, Runner()).changed
    repaired = texstore.open(store)
    assert build_of(repaired).segments.keys() == build.segments.keys()
    assert (
        key not in repaired.snapshot.manifest.objects.values() and overlap(expected, rank(repaired)) >= 0.95
    )


def test_a_writer_that_is_overtaken_by_a_rebuild_lists_nothing(large):
    bare = without_segments(large).snapshot
    winners = []

    def overtake(what, done, total):
        if not winners:
            winners.append(update_index(bare, Runner(), rebuild=True))

    assert update_index(bare, Runner(progress=overtake)).version == winners[0].version
    assert overlap(rank(large), rank(large.refresh())) >= 0.95


def test_an_interrupted_rebuild_leaves_the_old_index_and_only_orphans(large, store):
    def stop(what, done, total):
        if done:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        update_index(large.snapshot, Runner(progress=stop), rebuild=True)
    assert large.refresh() is large
    clean_up(large.snapshot, now=large.snapshot.manifest.time + 2 * DAY)
    kept = {f"objects/{file.name}" for file in (store / "objects").iterdir()}
    assert kept == set(large.snapshot.manifest.objects.values())


def test_it_is_rebuilt_when_the_store_has_outgrown_it(large, monkeypatch):
    assert update_index(large.snapshot, Runner()).version == large.version
    monkeypatch.setattr(indexing, "GROWTH", 1)
    assert build_of(texstore.Store(update_index(large.snapshot, Runner()))).version > build_of(large).version


def test_the_index_of_a_replaced_model_is_dropped(large, scheduler):
    def forget(change):
        change.manifest.predicted_by = None

    snapshot = update_index(commit(large.snapshot, "forget", forget)[0], Runner())
    assert {role.split("/")[1] for role in snapshot.manifest.objects if role.startswith("index/")} == {
        "texture-1",
        "photo-1",
    }


def test_threads_search_while_commits_arrive(large):
    expected = rank(texstore.Store(large.snapshot), under="2016")

    def work(turn):
        if turn % 4 == 0:
            large.label(turn, "snow")
        return rank(large.refresh(), under="2016")

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(16))) == [expected] * 16


def test_it_is_kept_on_s3(unindexed, s3, monkeypatch):
    monkeypatch.setattr(indexing, "SHORT", 1024)
    files = [file for file in unindexed.rglob("*") if file.is_file()]
    url = f"{s3}/store"
    open_storage(url).write({str(file.relative_to(unindexed)): file.read_bytes() for file in files})
    assert index_store(url, Runner()).spaces[0].method == "faiss"
    assert texstore.open(url).search(region=7)[0].region == 7


def test_the_cluster_builds_it(unindexed, store, scheduler, monkeypatch):
    monkeypatch.setattr(indexing, "LOCAL_ROWS", 0)
    with running(scheduler=scheduler) as runner:
        index_store(shutil.copytree(unindexed, store), runner)
    opened = texstore.open(store)
    assert build_of(opened).segments and overlap(rank(without_segments(opened)), rank(opened)) >= 0.95


def test_the_index_command(archive):
    report = run_command("index", "--store", archive / "plain", "--json")
    assert not report["changed"]
    assert report["spaces"] == [
        {"by": by, "method": "exact", "indexed": 0, "built_at": None} for by in ("texture", "photo")
    ]


def test_a_segment_may_hold_no_region():
    centres = np.eye(4, dtype=np.float32)
    shared = cells.Cells(centres)
    empty = cells.encode_segment(centres, np.zeros(0, int), np.zeros((0, 0), np.float32))
    full = cells.encode_segment(centres, np.array([1, 3, 5, 7]), centres)
    segments = [cells.Segment(shared, (0, 8), empty), cells.Segment(shared, (8, 16), full)]
    regions, squares = cells.Probe(shared, segments, np.arange(16) > 9, 3).find(centres[2], 3)
    assert sorted(zip(squares, regions, strict=True)) == [(0, 13), (2, 11), (2, 15)]


@pytest.mark.parametrize(
    "quota", [{"per_photo": 1}, {"per_photo": 2, "other_photos": True}, {"other_photos": True}]
)
@pytest.mark.parametrize("k", [5, 200])
def test_a_quota_gives_what_thinning_the_whole_ranking_does(large, monkeypatch, quota, k):
    monkeypatch.setattr(cells, "LEAST_CELLS", 1)
    regions = large.regions
    images = dict(zip(regions.region.values.tolist(), regions.image.values.tolist(), strict=True))
    distances, taken, expected = exact_distances(large, "texture", 1500), Counter(), []
    for region in sorted(distances, key=distances.get):
        taken[images[region]] += 1
        is_own = quota.get("other_photos") and images[region] == images[1500]
        if taken[images[region]] <= quota.get("per_photo", k) and not is_own:
            expected.append(distances[region])
    hits = large.search(region=1500, k=k, **quota)
    assert [hit.distance for hit in hits] == pytest.approx(expected[:k], abs=2e-3)
    assert max(Counter(hit.image for hit in hits).values()) <= quota.get("per_photo", k)
